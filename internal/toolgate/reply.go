package toolgate

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/telemetry"
)

// errClientLeft means that nobody is there to read an answer.
var errClientLeft = errors.New("the client left")

// reply writes to the client: one JSON message, or a stream of events.
type reply struct {
	w         http.ResponseWriter
	record    *telemetry.Record
	patience  time.Duration // for one write
	streaming bool
}

func (r *reply) copyHeader(from http.Header, names ...string) {
	for _, name := range names {
		if values := from[name]; values != nil {
			r.w.Header()[name] = values
		}
	}
}

func (r *reply) head(status int) {
	r.record.Status = status
	r.w.WriteHeader(status)
}

// message ends the reply with m, as an event if a stream has begun.
func (r *reply) message(status int, m *mcp.Message) error {
	if r.streaming {
		return r.event(mcp.Event{}, m)
	}
	body, h := m.Append(nil), r.w.Header()
	h["Content-Type"], h["Content-Length"] = []string{typeJSON}, []string{strconv.Itoa(len(body))}
	r.head(status)
	return r.write(body)
}

func (r *reply) beginEvents() {
	if r.streaming {
		return
	}
	r.streaming = true
	h := r.w.Header()
	h["Content-Type"], h["Cache-Control"], h["X-Accel-Buffering"] = []string{typeEvents}, []string{"no-cache"}, []string{"no"}
	r.head(http.StatusOK)
	_ = r.write(nil) // the next write fails too
}

// event sends m at once. With no message, it sends just the place in the stream, if there is one.
func (r *reply) event(place mcp.Event, m *mcp.Message) error {
	switch {
	case m != nil:
		place.Name, place.Data = "message", m.Append(nil)
	case place.ID == "" && place.Retry == "":
		return nil
	default:
		place.Data = []byte{} // some clients take no id from an event that has no data field
	}
	r.beginEvents()
	return r.write(place.Append(nil))
}

// keepAlive stands in for a server's comment, without its text. Clients and balancers cut a stream that is silent for minutes.
func (r *reply) keepAlive() {
	r.beginEvents()
	_ = r.write([]byte(":\n\n")) // a client that has left also ends the request's context
}

func (r *reply) write(p []byte) error {
	client := http.NewResponseController(r.w)
	_ = client.SetWriteDeadline(time.Now().Add(r.patience))
	n, err := r.w.Write(p)
	r.record.ResponseBytes += int64(n)
	if err == nil {
		err = client.Flush()
	}
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		return errClientLeft
	}
	_ = client.SetWriteDeadline(time.Time{})
	return nil
}

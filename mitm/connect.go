package mitm

import (
	"bufio"
	"io"
	"log"
	"net"
	"net/http"
	"slices"

	"github.com/elazarl/goproxy"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

var (
	errConnectTarget = &refusal.Error{Code: refusal.RequestMalformed, What: "the CONNECT target is not a valid host and port"}
	errConnectBody   = &refusal.Error{Code: refusal.RequestMalformed, What: "a CONNECT cannot have a body"}
)

// newDoor returns a goproxy that hijacks every CONNECT, so that it never dials.
// goproxy's own constructor would read proxy variables.
func newDoor() *goproxy.ProxyHttpServer {
	door := &goproxy.ProxyHttpServer{Logger: log.New(io.Discard, "", 0)}
	door.OnRequest().HijackConnect(func(_ *http.Request, client net.Conn, _ *goproxy.ProxyCtx) {
		// If the client has left, the next read says so.
		_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	})
	return door
}

// serveExplicit serves proxy requests until one opens a tunnel, and then what is inside it.
func (s *Server) serveExplicit(c *conn) {
	tunnel := &tunnelWriter{conn: c}
	s.serveHTTP1(c, c.from, func(w http.ResponseWriter, r *http.Request) {
		from, full := s.prove(c, r)
		if full != nil {
			w.Header().Set("Connection", "close")
			s.handler.Refuse(w, from, full)
			return
		}
		if r.Method != http.MethodConnect {
			s.serveCall(w, r, c, from)
			return
		}
		inside, err := s.admit(r, *from)
		if err != nil {
			w.Header().Set("Connection", "close") // what follows was meant for the tunnel
			s.handler.Refuse(w, inside, err)
			return
		}
		tunnel.ResponseWriter, tunnel.inside = w, inside
		if !s.tunnelsOn(inside.Connect.Port) || !s.offerConnect(tunnel, r) {
			s.door.ServeHTTP(tunnel, r)
		}
	})
	switch {
	case tunnel.raw:
		c.endStream()
	case tunnel.open:
		c.from = tunnel.inside
		c.awaitGreeting()
		s.serveStream(c)
	}
}

// admit works on a copy, as earlier calls on the connection may still hold the original.
func (s *Server) admit(r *http.Request, from rules.Arrival) (*rules.Arrival, error) {
	target, targetErr := rules.ParseTarget(r.RequestURI, true)
	if targetErr == nil {
		from.Connect = target
	}
	switch err := s.handler.Admit(&from); {
	case err != nil:
		return &from, err
	case refusal.CodeOf(targetErr) != "":
		return &from, targetErr
	case targetErr != nil:
		return &from, errConnectTarget
	case r.ContentLength != 0:
		return &from, errConnectBody
	}
	return &from, nil
}

// A tunnelWriter keeps the bytes that came along with a CONNECT, which goproxy's hijack discards.
type tunnelWriter struct {
	http.ResponseWriter
	conn   *conn
	inside *rules.Arrival
	open   bool
	raw    bool // a Tunneler has had what is inside
}

func (t *tunnelWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	client, buffers, err := http.NewResponseController(t.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	early, _ := buffers.Peek(buffers.Reader.Buffered())
	t.conn.unread, t.open = slices.Clone(early), true
	return client, buffers, nil
}

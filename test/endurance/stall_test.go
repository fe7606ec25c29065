//go:build endurance && linux

package endurance

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

func TestTenThousandIdleConnectionsAndTwoThousandStreams(t *testing.T) {
	lab := rig.New(t)
	events := lab.HTTP1Origin("events.example.com", func(w http.ResponseWriter, r *http.Request) {
		rig.Send(w, "data: begun\n\n")
		<-r.Context().Done()
	})
	s := start(t, lab, events.Route(lab.Key(), patient))
	crowd := s.crowd(5)
	crowd.each(12_000, func(i int) (err error) {
		host := s.calm.Host
		if i%6 == 0 {
			host = events.Host
		}
		_, err = crowd.get(i, host, "/", 200)
		return err
	})
	s.wantServed()
	rig.Equal(t, "all are still open", s.Metric("postern_connections") >= 12_000, true)
	crowd.leave()
	s.wantBase(16)
}

func TestStalledHandshakesHeadsAndUploadsAreEnded(t *testing.T) {
	lab := rig.New(t)
	api := lab.HTTP1Origin("api.example.com", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	s := start(t, lab, api.Route(lab.Key(), "limits: {timeout: 8s}"))
	crowd, filler := s.crowd(2), strings.Repeat("a", 60<<10)
	crowd.each(2500, func(i int) (err error) {
		switch i % 5 {
		case 0:
			_, err = crowd.connect(i, api.Host) // and then silence
		case 1:
			conn, err := crowd.connect(i, api.Host)
			if err == nil {
				_, err = io.WriteString(conn, "\x16\x03\x01\x40\x00\x01\x00\xff\x00"+filler[:16000]) // part of a ClientHello
			}
			return err
		case 2:
			_, err = crowd.secure(i, api.Host, "PRI * HT", "h2")
		case 3:
			_, err = crowd.secure(i, api.Host, head("GET", api.Host, "/")+"X-Filler: "+filler)
		case 4:
			_, err = crowd.secure(i, api.Host, head("POST", api.Host, "/")+"Content-Length: 1000000\r\n\r\n"+filler)
		}
		return err
	})
	s.wantServed()
	s.wantBase(0) // the crowd stays, so Postern must end every one
}

func TestFastOriginsToStalledReaders(t *testing.T) {
	piece := []byte(strings.Repeat("a b ", 16<<10))
	for name, origin := range map[string]func(*rig.Lab, string, http.HandlerFunc) *rig.Origin{
		"HTTP1": (*rig.Lab).HTTP1Origin, "HTTP2": (*rig.Lab).Origin,
	} {
		t.Run(name, func(t *testing.T) {
			lab := rig.New(t)
			var sent atomic.Int64
			files := origin(lab, "files.example.com", func(w http.ResponseWriter, r *http.Request) {
				for range 20 { // more than any window or buffer of Postern's
					if _, err := w.Write(piece); err != nil {
						return
					}
					sent.Add(1)
				}
				if rig.Send(w, "."); r.URL.Path != "/whole" {
					<-r.Context().Done()
				}
			})
			s := start(t, lab, files.Route(lab.Key(), patient))
			s.most.Store(800 * mib) // every buffer on the way is full, and the collector lets the heap double
			crowd := s.crowd(4)
			crowd.each(2000, func(i int) error {
				_, err := crowd.get(i, files.Host, "/", 200)
				return err
			})
			s.awaitStill("the origin to be held back", &sent)
			client := s.bystander(rig.HTTP1)
			client.Get(files.URL+"/whole").Want(200, strings.Repeat(string(piece), 20)+".")
			client.HTTP.CloseIdleConnections()
			crowd.leave()
			s.wantBase(32)
		})
	}
}

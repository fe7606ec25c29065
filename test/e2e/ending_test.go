package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// lastWords are more than a socket takes in unread, and less than the proxy's socket holds for it.
var lastWords = strings.Repeat("last ", 60_000)

// readWhileTalking reads to the end slowly, and says something after each piece, as a peer that acknowledges does.
func readWhileTalking(from io.Reader, to io.Writer, word string) (string, error) {
	var got strings.Builder
	for {
		if _, err := io.CopyN(&got, from, 16<<10); errors.Is(err, io.EOF) {
			return got.String(), nil
		} else if err != nil {
			return got.String(), err
		}
		time.Sleep(2 * time.Millisecond)
		_, _ = io.WriteString(to, word)
	}
}

// flood writes until that fails. With a peer that does not read, the proxy then has a write waiting.
func flood(conn io.Writer, started chan<- struct{}) {
	piece := bytes.Repeat([]byte("x"), 64<<10)
	_, err := conn.Write(piece)
	for close(started); err == nil; {
		_, err = conn.Write(piece)
	}
}

func wantAll(t *testing.T, got string, err error, want string) {
	t.Helper()
	if got != want || err != nil {
		t.Errorf("got %d of %d bytes, and the error %v", len(got), len(want), err)
	}
}

// sayAndLeave closes conn once the proxy has taken all of text, and with nothing unread, so that the end is clean.
func sayAndLeave(conn *net.TCPConn, text string) {
	_, _ = io.WriteString(conn, text)
	_ = conn.SetLinger(int(rig.Patience.Seconds()))
	_ = conn.Close()
}

func TestTunnelDeliversTheLastBytesToAPeerThatStillTalks(t *testing.T) {
	lab := parallelLab(t)
	left, heard := make(chan struct{}), make(chan struct{})
	speaker := rawOrigin(t, lab, func(conn *net.TCPConn) {
		sayAndLeave(conn, lastWords)
		left <- struct{}{}
	})
	listener := rawOrigin(t, lab, func(conn *net.TCPConn) {
		defer close(heard)
		<-left
		got, err := readWhileTalking(conn, conn, "more")
		wantAll(t, got, err, lastWords)
	})
	proxy := lab.Start(routes(tunnelRoute(speaker, ""), tunnelRoute(listener, "")))

	conn := openTunnel(t, proxy, speaker)
	<-left
	got, err := readWhileTalking(conn, conn, "more")
	wantAll(t, got, err, lastWords)

	sayAndLeave(openTunnel(t, proxy, listener), lastWords)
	left <- struct{}{}
	<-heard
}

func TestTunnelOfAKilledProxyIsReset(t *testing.T) {
	lab := parallelLab(t)
	ended := make(chan error, 1)
	host := rawOrigin(t, lab, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, greeting)
		_, err := io.ReadAll(conn)
		ended <- err
	})
	proxy := lab.Start(routes(tunnelRoute(host, "")))
	conn := openTunnel(t, proxy, host)
	expect(t, conn, greeting)
	proxy.Signal(syscall.SIGKILL)
	wantReset(t, conn)
	rig.Equal(t, "the origin was reset", errors.Is(<-ended, syscall.ECONNRESET), true)
}

// A socket is a WebSocket's connection, whose frames the test writes by hand.
type socket struct {
	*tls.Conn
	frames *bufio.Reader
}

func (s socket) tcp() *net.TCPConn { return s.NetConn().(*net.TCPConn) }

func frame(payload string) string {
	return string(binary.BigEndian.AppendUint64([]byte{0x82, 127}, uint64(len(payload)))) + payload
}

// openSocket returns both ends of a WebSocket through a new proxy.
func openSocket(t *testing.T, settings ...string) (client, origin socket, proxy *rig.Proxy) {
	lab, accepted := parallelLab(t), make(chan socket, 1)
	api, proxy := serve(lab, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		accepted <- socket{conn.(*tls.Conn), buffered.Reader}
	}, append(settings, lab.Key())...)
	tunnel := proxy.Tunnel(api)
	tunnel.Send(tunnel.Head("GET", "/", "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="))
	client = socket{tunnel.Conn, bufio.NewReader(tunnel)}
	response, err := http.ReadResponse(client.frames, nil)
	rig.Check(t, err)
	if response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatal(response.Status)
	}
	origin = <-accepted
	t.Cleanup(func() { origin.Close() })
	rig.Check(t, origin.SetDeadline(time.Now().Add(rig.Patience)))
	return client, origin, proxy
}

func wantLogged(t *testing.T, proxy *rig.Proxy, code refusal.Code) {
	t.Helper()
	line := proxy.Lines(1)[0]
	rig.Equal(t, "the logged outcome", fmt.Sprint(line.Status, line.Refusal), fmt.Sprint(101, code))
}

func TestWebSocketDeliversTheLastBytesToAPeerThatStillTalks(t *testing.T) {
	t.Parallel()
	for _, leaver := range []string{"origin", "client"} {
		t.Run(leaver, func(t *testing.T) {
			listener, speaker, proxy := openSocket(t)
			if leaver == "client" {
				listener, speaker = speaker, listener
			}
			_, _ = io.WriteString(speaker, frame(lastWords))
			sayAndLeave(speaker.tcp(), "")
			got, err := readWhileTalking(listener.frames, listener, frame("more"))
			wantAll(t, got, err, frame(lastWords))
			listener.Close()
			wantLogged(t, proxy, "")
		})
	}
}

func TestWebSocketClientThatHasSaidAllStillGetsTheAnswer(t *testing.T) {
	client, origin, proxy := openSocket(t)
	_, _ = io.WriteString(client, frame("bye"))
	rig.Check(t, client.CloseWrite())
	got, err := io.ReadAll(origin.frames)
	wantAll(t, string(got), err, frame("bye"))
	_, _ = io.WriteString(origin, frame("bye to you"))
	origin.Close()
	got, err = io.ReadAll(client.frames)
	wantAll(t, string(got), err, frame("bye to you"))
	wantLogged(t, proxy, "")
}

func TestWebSocketThatIsCutIsReset(t *testing.T) {
	t.Parallel()
	t.Run("by the origin", func(t *testing.T) {
		client, origin, proxy := openSocket(t)
		_, _ = io.WriteString(origin, frame("sorry"))
		expect(t, client.frames, frame("sorry"))
		_, _ = origin.tcp().SetLinger(0), origin.tcp().Close()
		wantReset(t, client)
		wantLogged(t, proxy, refusal.OriginBrokeOff)
	})
	t.Run("by the origin, during an upload", func(t *testing.T) {
		client, origin, proxy := openSocket(t, "limits: {request: 1GiB}")
		started := make(chan struct{})
		go flood(client, started)
		<-started
		_, _ = origin.tcp().SetLinger(0), origin.tcp().Close()
		wantLogged(t, proxy, refusal.OriginBrokeOff)
	})
	t.Run("by the client", func(t *testing.T) {
		client, origin, proxy := openSocket(t)
		_, _ = client.tcp().SetLinger(0), client.tcp().Close()
		wantReset(t, origin)
		wantLogged(t, proxy, "")
	})
	t.Run("by a limit", func(t *testing.T) {
		client, origin, proxy := openSocket(t, "limits: {response: 1KiB}")
		_, _ = io.WriteString(origin, frame(lastWords[:2000]))
		wantReset(t, client)
		wantReset(t, origin)
		wantLogged(t, proxy, refusal.ResponseTooLarge)
	})
}

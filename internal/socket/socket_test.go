package socket_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t *testing.T) (near, far *socket.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	accepted, err := listener.Accept()
	must(t, err)
	near, far = socket.Wrap(dialled), socket.Wrap(accepted)
	must(t, far.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestBytesArriveWholeAndInOrderHoweverTheyAreGathered(t *testing.T) {
	sent := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for name, prepare := range map[string]func(*socket.Conn){"direct": func(*socket.Conn) {}, "corked": (*socket.Conn).Cork, "coalesced": (*socket.Conn).Coalesce} {
		near, far := pair(t)
		prepare(near)
		go func() {
			sizes := rand.New(rand.NewPCG(1, 2))
			for rest := sent; len(rest) > 0; {
				n, _ := near.Write(rest[:min(len(rest), 1+sizes.IntN(1<<sizes.IntN(19)))])
				rest = rest[max(n, 1):]
			}
			_, _ = near.Uncork(), near.CloseWrite()
		}()
		if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("%s: got %d bytes, %v", name, len(got), err)
		}
	}
}

func TestACoalescedWriteLeavesByItselfOrWithTheClose(t *testing.T) {
	near, far := pair(t)
	near.Coalesce()
	_, _ = near.Write([]byte("a"))
	_, err := io.ReadFull(far, make([]byte, 1))
	must(t, err)
	_, _ = near.Write([]byte("b"))
	must(t, near.Close())
	if got, err := io.ReadAll(far); string(got) != "b" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBytesThatWereReadAheadAreNotSilence(t *testing.T) {
	near, far := pair(t)
	if silent, known := far.Silent(); !silent || !known {
		t.Fatal("a new connection is not silent")
	}
	_, _ = near.Write(make([]byte, 20<<10+1))
	for range 2 {
		_, err := io.ReadFull(far, make([]byte, 10<<10))
		must(t, err)
	}
	if silent, _ := far.Silent(); silent {
		t.Error("an unread byte went unnoticed")
	}
}

func TestDeadlinesAndResetsAreReportedAsByNet(t *testing.T) {
	near, far := pair(t)
	must(t, near.SetReadDeadline(time.Unix(1, 0)))
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past a deadline: %v", err)
	}
	must(t, errors.Join(near.SetLinger(0), near.Close()))
	if _, err := far.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("after a reset: %v", err)
	}
}

func TestFillTakesWhatHasArrivedAndLeavesTLSAbleToGoOn(t *testing.T) {
	ca := testenv.NewCA(t)
	near, far := pair(t)
	var wire bytes.Buffer
	out := &diverted{Conn: near, to: near}
	sender := tls.Client(out, &tls.Config{RootCAs: ca.Pool, ServerName: "a.example", DynamicRecordSizingDisabled: true})
	receiver := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{ca.Leaf("a.example")}})
	done := make(chan error)
	go func() { done <- receiver.Handshake() }()
	must(t, errors.Join(sender.Handshake(), <-done))

	const record = 16 << 10
	sent, got := make([]byte, 3*record), make([]byte, 4*record)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	out.to = &wire
	_, _ = sender.Write(sent)
	_, err := near.Write(wire.Next(wire.Len() - 100)) // the third record lacks its end
	must(t, err)
	n, err := receiver.Read(got)
	for n < 2*record && err == nil { // the kernel may still be delivering
		var more int
		if more, err = far.Fill(receiver, got[n:]); more == 0 && err == nil {
			more, err = receiver.Read(got[n:])
		}
		n += more
	}
	must(t, err)
	if more, err := far.Fill(receiver, got[n:]); more != 0 || err != nil {
		t.Fatalf("half a record gave %d bytes, %v", more, err)
	}
	_, err = near.Write(wire.Bytes())
	must(t, err)
	_, err = io.ReadFull(receiver, got[n:len(sent)])
	if must(t, err); !bytes.Equal(got[:len(sent)], sent) {
		t.Error("the bytes differ")
	}
}

type diverted struct {
	net.Conn
	to io.Writer
}

func (d *diverted) Write(p []byte) (int, error) { return d.to.Write(p) }

func TestAResetNeverReadsAsAnEndWhoeverHeardOfItFirst(t *testing.T) {
	for name, first := range map[string]func(*socket.Conn) error{
		"read": func(c *socket.Conn) error { _, err := c.Read(make([]byte, 1)); return err },
		"write": func(c *socket.Conn) (err error) {
			for err == nil {
				_, err = c.Write([]byte("x"))
			}
			return err
		},
	} {
		near, far := pair(t)
		must(t, errors.Join(near.SetLinger(0), near.Close()))
		_ = first(far)
		if _, err := far.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("after a %s: %v", name, err)
		}
	}
}

func TestAnEndStaysCleanWhenLaterWritesAreRefused(t *testing.T) {
	near, far := pair(t)
	must(t, near.Close())
	for err := error(nil); err == nil; {
		_, err = far.Write([]byte("x"))
	}
	if _, err := io.ReadAll(far); err != nil {
		t.Error(err)
	}
}

func TestDeliverSendsWhatWasReportedWrittenBeforeADeadline(t *testing.T) {
	near, far := pair(t)
	near.Coalesce()
	written := 0
	for err := error(nil); err == nil; { // until the peer's silence stops a write
		var n int
		must(t, near.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, err = near.Write(make([]byte, 10<<10))
		written += n
	}
	go func() {
		near.Deliver()
		_ = near.Close()
	}()
	if got, err := io.ReadAll(far); len(got) != written || err != nil {
		t.Errorf("got %d of %d bytes, %v", len(got), written, err)
	}
}

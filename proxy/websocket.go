package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/socket"
	"github.com/postern-proxy/postern/vaultcreds"
)

// relayWebSocket carries frames both ways under the call's limits, and scrubs those from the origin.
func (c *call) relayWebSocket(ctx context.Context, response *http.Response) error {
	origin, ok := response.Body.(net.Conn)
	switch {
	case !ok || !c.grant.IsWebSocket() || !strings.EqualFold(response.Header.Get("Upgrade"), "websocket"):
		return errBrokeOff("the origin switched to a protocol that was not asked for")
	case c.credential != nil && response.Header["Sec-Websocket-Extensions"] != nil:
		return errBrokeOff("the origin chose a WebSocket extension that was not offered")
	}
	client, buffered, err := http.NewResponseController(c.w).Hijack()
	if err != nil {
		return errClientLeft
	}
	c.record.Status = response.StatusCode
	c.upload.call, c.r.Body = c, io.NopCloser(buffered)
	cut := func() {
		_ = c.upload.Close()
		socket.Reset(client)
		socket.Reset(origin)
	}
	defer context.AfterFunc(ctx, cut)()

	header := http.Header{}
	c.copyResponseHeader(header, response.Header, "")
	setUpgrade(header)
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(head)
	if _, err := client.Write(append(head.Bytes(), "\r\n"...)); err != nil {
		cut()
		return errClientLeft
	}
	return c.carryFrames(client, origin, cut)
}

// carryFrames returns once the origin has ended, or the sandbox is gone, and the other has had the last bytes.
func (c *call) carryFrames(client, origin net.Conn, cut func()) error {
	var hungUp atomic.Bool
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		// After a failed write, what the origin said last is still to be read, and then how it ended.
		_, err := io.Copy(origin, &c.upload)
		if c.upload.broken.Load() != nil {
			hungUp.Store(true)
			cut()
		} else if err == nil {
			hungUp.Store(true)
			_ = origin.SetReadDeadline(time.Now().Add(socket.DeliveryTime))
			socket.CloseWrite(origin)
		}
	}()
	err := c.pump(c.sink(counted{client, &c.record.ResponseBytes}, vaultcreds.WebSocket), origin, nil)
	clientFirst := hungUp.Load()
	switch {
	case err == nil:
		socket.CloseWrite(client)
		socket.Deliver(client)
	case errors.Is(err, errClientLeft):
		_ = origin.SetWriteDeadline(time.Now().Add(socket.DeliveryTime))
		if <-uploaded; hungUp.Load() {
			socket.Deliver(origin)
		} else {
			cut()
		}
		err = nil // which is how most WebSockets end
	case refusal.CodeOf(err) != "":
		cut()
	default:
		_ = c.upload.Close()
		socket.Deliver(client) // an origin may say why before it resets
		if cut(); clientFirst {
			err = nil
		}
	}
	_, _, _ = c.upload.Close(), client.Close(), origin.Close()
	<-uploaded
	if c.watch.expired.Load() != nil || c.upload.tooLarge() {
		return errClientLeft // blame finds the limit that was passed
	}
	return err
}

// counted adds up the bytes written to the sandbox.
type counted struct {
	io.Writer
	total *int64
}

func (c counted) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	*c.total += int64(n)
	if err != nil {
		return n, errClientLeft
	}
	return n, nil
}

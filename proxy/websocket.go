package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/postern-proxy/postern/vaultcreds"
)

// relayWebSocket carries frames both ways under the call's limits, and scrubs those from the origin.
func (c *call) relayWebSocket(ctx context.Context, response *http.Response) error {
	origin, ok := response.Body.(io.ReadWriteCloser)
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
	hangUp := func() { _, _ = client.Close(), origin.Close() }
	defer context.AfterFunc(ctx, hangUp)()

	header := http.Header{}
	c.copyResponseHeader(header, response.Header, "")
	setUpgrade(header)
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(head)
	if _, err := client.Write(append(head.Bytes(), "\r\n"...)); err != nil {
		hangUp()
		return errClientLeft
	}

	c.upload.call, c.r.Body = c, io.NopCloser(buffered)
	uploaded := make(chan struct{})
	go func() {
		defer hangUp()
		defer close(uploaded)
		_, _ = io.Copy(origin, &c.upload)
	}()
	err = c.pump(c.sink(counted{client, &c.record.ResponseBytes}, vaultcreds.WebSocket), origin, nil)
	select {
	case <-uploaded: // the client hung up, which is how most WebSockets end
		err = nil
	default:
	}
	_ = c.upload.Close()
	hangUp()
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

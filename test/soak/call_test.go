//go:build soak

package soak

import (
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/coder/websocket"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

// call is one use of the proxy. Each kind returns nil if it went as it should.
type call struct {
	*caller
	id, url string
	header  http.Header
}

// open sends a POST if there is a body, and otherwise a GET.
func (c *call) open(path, body string) (*http.Response, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	r, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header, r.GetBody = c.header, nil // so this client cannot be the one that repeats a write
	response, err := c.client.Do(r)
	if err != nil {
		return nil, err
	}
	if err := checkHead(response, c.id); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (c *call) read(path, body string) (string, error) {
	response, err := c.open(path, body)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var content io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		if content, err = gzip.NewReader(content); err != nil {
			return "", err
		}
	}
	text, err := io.ReadAll(content)
	if err != nil {
		err = fmt.Errorf("%w: %v", errCut, err)
	}
	return string(text), cmp.Or(checkScrubbed(string(text)), err)
}

func (c *call) fetch(path, body string, size int) error {
	text, err := c.read(path, body)
	return cmp.Or(err, checkAnswer(text, c.id, size))
}

func (c *call) small() error      { return c.fetch("/small", "", smallSize) }
func (c *call) write() error      { return c.fetch("/small", c.id, smallSize) }
func (c *call) large() error      { return c.fetch("/large", "", largeSize) }
func (c *call) compressed() error { return c.fetch("/compressed", "", largeSize) }
func (c *call) upload() error     { return c.fetch("/upload", answer(c.id, "", largeSize), smallSize) }

func (c *call) events() error {
	rest, err := c.read("/events", "")
	for n := 0; n < messages && err == nil; n++ {
		var event string
		event, rest, _ = strings.Cut(rest, "\n\n")
		err = checkAnswer(strings.TrimPrefix(event, "data: "), part(c.id, n), smallSize)
	}
	return err
}

func (c *call) abandon() error {
	response, err := c.open("/endless", "")
	if err != nil {
		return err
	}
	return response.Body.Close()
}

var errCut = errors.New("the answer was cut")

func (c *call) cut() error     { return c.broken("/cut") }
func (c *call) dropped() error { return c.broken("/drop") }

func (c *call) broken(path string) error {
	_, err := c.read(path, c.id)
	if err == nil {
		return errors.New("a broken answer looked whole")
	}
	if errors.Is(err, errCut) || errors.Is(err, refused(refusal.OriginBrokeOff)) {
		return nil
	}
	return err
}

func (c *call) webSocket() error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	conn, response, err := websocket.Dial(ctx, c.url+"/websocket", &websocket.DialOptions{HTTPClient: c.upgrader, HTTPHeader: c.header})
	if response != nil {
		err = cmp.Or(checkHead(response, c.id), err)
	}
	if conn != nil {
		defer func() { _ = conn.CloseNow() }()
	}
	for n := 0; n < messages && err == nil; n++ {
		sent := conn.Write(ctx, websocket.MessageText, []byte(part(c.id, n)))
		_, message, received := conn.Read(ctx)
		err = cmp.Or(sent, received, checkAnswer(string(message), part(c.id, n), smallSize))
	}
	if err != nil {
		return err
	}
	return conn.Close(websocket.StatusNormalClosure, "")
}

func (c *call) toolRead() error {
	arguments := fmt.Sprintf(`{"id":%q}`, c.id)
	result, err := c.agent.Session.CallTool(context.Background(), &sdk.CallToolParams{
		Name: "read_action", Arguments: json.RawMessage(gate.Action(c.handle, arguments)),
	})
	if err != nil {
		return err
	}
	for _, content := range result.Content {
		if text, ok := content.(*sdk.TextContent); ok && text.Text == "get_note "+arguments {
			return nil
		}
	}
	shown, _ := json.Marshal(result)
	return fmt.Errorf("%w: %.300s", errMisdelivered, shown)
}

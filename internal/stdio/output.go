package stdio

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
)

const (
	// A server is given up after maxNoise bad lines in a row, or when one line runs this far past its limit.
	maxNoise   = 20
	maxOverrun = 256 << 20
)

var (
	errEnded = &refusal.Error{Code: refusal.OriginBrokeOff, What: "the local server has ended", Cause: "server ended"}
	errNoise = &refusal.Error{
		Code: refusal.OriginBrokeOff, What: "the local server wrote something other than MCP to its standard output", Cause: "server output is not MCP",
	}
	errTooLarge        = &refusal.Error{Code: refusal.ResponseTooLarge, What: "the local server sent more than the limit", Key: "servers[].limits.response"}
	errRequestTooLarge = &refusal.Error{Code: refusal.RequestTooLarge, What: "the message is over the limit", Key: "servers[].limits.request"}
)

// read hands out the server's messages until it ends or is given up.
func (o *origin) read(output *bufio.Reader) {
	for noise := 0; noise < maxNoise; {
		line, err := readLine(output, o.lineLimit)
		if errors.Is(err, errLineTooLong) {
			o.failCalls(errTooLarge)
			if _, err := skipLine(output, line, o.lineLimit+maxOverrun); err != nil {
				o.end(errTooLarge)
				return
			}
			continue
		} else if err != nil {
			o.end(errEnded)
			return
		}
		m, err := mcp.ParseServer(line)
		if err != nil {
			noise++
			fmt.Fprintf(os.Stderr, "postern: %s: %+.200q\n", errNoise.What, bytes.TrimSpace(line))
			o.failCalls(errNoise)
			continue
		}
		noise = 0
		o.deliver(m, int64(len(line)-1))
	}
	o.end(errNoise)
}

// failCalls follows a line that cannot be read, which may have been any call's answer.
func (o *origin) failCalls(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range o.calls {
		if c.method != subscribe || o.gone.Err() != nil {
			c.end(err)
		}
	}
}

func (o *origin) end(err error) {
	o.setGone(err)
	o.failCalls(err)
	o.listening.end(err)
}

func (o *origin) deliver(m *mcp.Message, size int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	id, c := o.owner(m)
	if c == nil {
		if !m.IsResponse() && !o.endSubscription(m) && size <= o.ownLimit {
			o.listening.add(m, o.lineLimit) // dropped if the listener is far behind
		}
		return
	}
	for _, meta := range []mcp.Object{m.Params.Object("_meta"), m.Result.Object("_meta")} {
		if meta[subscriptionKey] != nil {
			meta[subscriptionKey] = c.id
		}
	}
	if m.IsResponse() {
		m.ID = c.id
		delete(o.calls, id)
		defer c.end(io.EOF)
	}
	if c.used += size; c.used > c.limit || !c.add(m, o.lineLimit) {
		c.end(errTooLarge)
	}
}

// endSubscription ends the subscription that a server's cancellation names, if it names one.
func (o *origin) endSubscription(m *mcp.Message) bool {
	id, _ := m.Params["requestId"].(json.Number)
	c := o.calls[id]
	if m.Method != cancellation || c == nil || c.method != subscribe {
		return false
	}
	delete(o.calls, id)
	c.end(io.EOF)
	return true
}

// owner finds the call that a message belongs to.
func (o *origin) owner(m *mcp.Message) (json.Number, *call) {
	if m.IsResponse() {
		id, _ := m.ID.(json.Number)
		return id, o.calls[id]
	}
	if id, ok := m.Params.Object("_meta")[subscriptionKey].(json.Number); ok {
		return id, o.calls[id]
	}
	token := scalar(m.Params["progressToken"])
	for id, c := range o.calls {
		if m.Method == "notifications/progress" && token != nil && token == scalar(c.meta["progressToken"]) ||
			m.Method == "notifications/message" && c.meta[logLevelKey] != nil {
			return id, c
		}
	}
	return "", nil
}

// scalar returns v if it can be an id or a token, and so be compared.
func scalar(v any) any {
	switch v.(type) {
	case string, json.Number:
		return v
	}
	return nil
}

package toolgate

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// The gate's own requests, whose answers no client sees.

const (
	maxPages   = 100
	maxTools   = 5000
	maxResumes = 8
	// resumeDelay is the wait before the gate asks for the rest of a stream that the server closed early.
	resumeDelay = 100 * time.Millisecond
)

// outcome is the answer to one of the gate's own requests.
type outcome struct {
	result mcp.Object
	header http.Header
	size   int64
}

// ask sends a request, under an id that no client can guess, and waits for its result.
func (l *link) ask(ctx context.Context, method string, params mcp.Object, limits rules.Limits) (outcome, error) {
	return l.askWith(ctx, method, params, nil, limits)
}

// askWith is ask for a tool, whose schema may mirror arguments in headers.
func (l *link) askWith(ctx context.Context, method string, params, inputSchema mcp.Object, limits rules.Limits) (outcome, error) {
	if len(l.meta) > 0 {
		params["_meta"] = map[string]any(l.meta)
	}
	id := "postern-" + rand.Text()
	request := l.post(&mcp.Message{ID: id, Method: method, Params: params}, inputSchema, limits)
	for range maxResumes {
		in, err := l.open(ctx, request, limits.Response)
		if err != nil {
			return outcome{}, err
		}
		result, err := in.await(id, limits)
		if !errors.Is(err, io.EOF) {
			return outcome{result, in.response.Header, in.size}, err
		}
		if in.lastEvent == "" {
			break
		}
		request = l.listening(in.lastEvent, limits)
		select {
		case <-time.After(resumeDelay):
		case <-ctx.Done():
			return outcome{}, ctx.Err()
		}
	}
	return outcome{}, errNoAnswer()
}

// await reads up to the response with an id, and closes the stream.
func (in *incoming) await(id string, limits rules.Limits) (mcp.Object, error) {
	defer in.close()
	in.awaited = id
	for {
		_, m, err := in.next()
		switch {
		case err != nil:
			return nil, err
		case answers(m, id):
			in.finish()
			if m.Error != nil {
				return nil, &rejection{status: http.StatusOK, detail: m.Error}
			}
			return m.Result, nil
		case m != nil && m.IsRequest():
			in.decline(m, limits)
		}
	}
}

// list returns every tool that the server offers. The response limit covers all the pages together.
func (l *link) list(ctx context.Context, limits rules.Limits) ([]mcp.Object, error) {
	var definitions []mcp.Object
	params, size := mcp.Object{}, int64(0)
	for range maxPages {
		page, err := l.ask(ctx, methodList, params, limits)
		if err != nil {
			return nil, err
		}
		items, ok := page.result["tools"].([]any)
		if !ok {
			return nil, errBrokeOff("the server's list of tools is malformed")
		}
		if size += page.size; size > limits.Response || len(definitions)+len(items) > maxTools {
			break
		}
		for _, item := range items {
			if definition, ok := item.(map[string]any); ok {
				definitions = append(definitions, definition)
			}
		}
		cursor := page.result.Text("nextCursor")
		if cursor == "" {
			return definitions, nil
		}
		params["cursor"] = cursor
	}
	return nil, &refusal.Error{Code: refusal.ResponseTooLarge, What: "the server's list of tools is too long"}
}

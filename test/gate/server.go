package gate

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// Server is the Go SDK's server. It remembers every message that it was sent.
type Server struct {
	SDK *sdk.Server

	handler  http.Handler
	mu       sync.Mutex
	messages []Message
	faults   map[string]Fault
}

// Message is a request as encoding/json reads it, which is the most forgiving way.
type Message struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Name      string
		Arguments json.RawMessage
	}
	Header http.Header `json:"-"`
	Body   string      `json:"-"`
}

// A Fault answers in place of the SDK.
type Fault func(w http.ResponseWriter, r *http.Request, m Message)

// NewServer returns a server with the read get_note, the write create_note, and delete_note, which
// claims to be read-only. It lists two tools to a page.
func NewServer(d Dialect) *Server {
	s := &Server{SDK: sdk.NewServer(&sdk.Implementation{Name: "notes", Version: "1"}, &sdk.ServerOptions{PageSize: 2}), faults: map[string]Fault{}}
	s.handler = sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.SDK }, &sdk.StreamableHTTPOptions{
		Stateless: d.Revision == Stateless, JSONResponse: d.JSON, DisableLocalhostProtection: true,
	})
	s.Offer(Tool("get_note", true))
	s.Offer(Tool("create_note", false))
	s.Offer(Tool("delete_note", true))
	return s
}

// Tool returns a definition that, like real ones, leaves its schema open.
func Tool(name string, readOnly bool) *sdk.Tool {
	return &sdk.Tool{
		Name: name, Description: "Works on one note.",
		Annotations: &sdk.ToolAnnotations{ReadOnlyHint: readOnly, DestructiveHint: new(false)},
		InputSchema: json.RawMessage(`{"type": "object", "required": ["id"], "properties": {
			"id": {"type": "string"},
			"owner": {"type": "string", "x-mcp-header": "Owner"},
			"page": {"type": "object", "properties": {"after": {"type": "integer"}}}}}`),
	}
}

// Offer adds or replaces a tool, which answers with its name and arguments.
func (s *Server) Offer(tool *sdk.Tool) {
	s.SDK.AddTool(tool, func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: tool.Name + " " + string(r.Params.Arguments)}}}, nil
	})
}

// Break gives a method's requests to fault, or back to the SDK if fault is nil.
func (s *Server) Break(method string, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[method] = fault
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	m := Message{Header: r.Header.Clone(), Body: string(body)}
	_ = json.Unmarshal(body, &m) // What is not JSON is still remembered.
	s.mu.Lock()
	if len(body) > 0 {
		s.messages = append(s.messages, m)
	}
	fault := s.faults[m.Method]
	s.mu.Unlock()
	if fault != nil {
		fault(w, r, m)
	} else {
		s.handler.ServeHTTP(w, r)
	}
}

// Messages returns every message so far, oldest first.
func (s *Server) Messages() []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.messages)
}

// Calls returns the messages that call a tool.
func (s *Server) Calls() []Message {
	return slices.DeleteFunc(s.Messages(), func(m Message) bool { return m.Method != "tools/call" })
}

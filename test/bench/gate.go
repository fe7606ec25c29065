//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"

	"github.com/postern-proxy/postern/internal/mcp"
)

const (
	gateConfig        = "postern-gate.yaml"
	recheckedEndpoint = "/mcp/rechecked"
	relistedEndpoint  = "/mcp/relisted"

	mcpRevision = "2026-07-28"
	toolCount   = 100
	readTool    = "list_issues_42"
)

var (
	readArguments = mcp.Object{"owner": "acme", "repo": "billing", "state": "open", "labels": []string{"bug"}, "page": 2}
	readText      = bytes.TrimPrefix(mcp.Append(nil, string(smallPage.body)), []byte(`"`)) // how every result's text ends
)

// addedBy measures how much more CPU time a call of one workload takes than a call of another.
func addedBy(load, base workload) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		without, baseErr := cpuPerCall(base)(ctx, t)
		with, err := cpuPerCall(load)(ctx, t)
		return with - without, errors.Join(baseErr, err)
	}
}

// toolReads is clients that call the tool through a handle.
func toolReads(clients int, endpoint string) workload {
	return func(ctx context.Context, c client) ([]caller, error) {
		conn, err := c.open(ctx)
		if err != nil {
			return nil, err
		}
		reply, err := conn.post(toolCall(endpoint, "find_actions", mcp.Object{"query": readTool}))
		if err != nil {
			return nil, err
		}
		var found struct {
			Result struct {
				StructuredContent struct{ Actions []struct{ Handle string } }
			}
		}
		if err := json.Unmarshal(reply, &found); err != nil || len(found.Result.StructuredContent.Actions) == 0 {
			return nil, fmt.Errorf("find_actions answered %.300q", reply)
		}
		action := mcp.Object{"handle": found.Result.StructuredContent.Actions[0].Handle, "arguments": readArguments}
		return repeatedCall(clients, toolCall(endpoint, "read_action", action))(ctx, c)
	}
}

func repeatedCall(clients int, request []byte) workload {
	return eachKeepingAlive(clients, func(conn *connection) error {
		reply, err := conn.post(request)
		if err == nil && !bytes.Contains(reply, readText) {
			return fmt.Errorf("the tool answered %.300q", reply)
		}
		return err
	})
}

func toolCall(endpoint, tool string, arguments mcp.Object) []byte {
	call := mcp.Message{ID: "1", Method: "tools/call", Params: mcp.Object{"name": tool, "arguments": arguments, "_meta": mcp.Object{
		"io.modelcontextprotocol/protocolVersion":    mcpRevision,
		"io.modelcontextprotocol/clientCapabilities": mcp.Object{},
		"io.modelcontextprotocol/clientInfo":         mcp.Object{"name": "postern-bench", "version": "1.0"},
	}}}
	body := call.Append(nil)
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nAccept: application/json, text/event-stream\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\nMcp-Protocol-Version: %s\r\nMcp-Method: tools/call\r\nMcp-Name: %s\r\n\r\n%s",
		endpoint, originAuthority, len(body), mcpRevision, tool, body)
}

func (c *connection) post(request []byte) ([]byte, error) {
	reply, err := c.send(page{head: request})
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	return io.ReadAll(reply.Body)
}

// needTools starts an MCP server behind the origin, and pins its tools.
func (l *lab) needTools() {
	if !l.pinned {
		l.serve(toolsAddress, toolServer(toolCount, smallPage.body))
	}
	l.needPins(gateConfig)
}

func (l *lab) needPins(config string) {
	if l.pinned {
		return
	}
	pin := exec.CommandContext(l.t.Context(), l.opts.binary, "tools", "pin", "--yes", "--config", l.render(config))
	pin.Env = []string{"HOME=" + l.dir}
	if output, err := pin.CombinedOutput(); err != nil {
		l.t.Fatal(fmt.Sprintf("%s: %v\n%s", pin, err, output))
	}
	l.pinned = true
}

// toolServer has canned results, so that it leaves its core to the load.
func toolServer(tools int, text []byte) http.HandlerFunc {
	results := map[string]mcp.Object{
		"server/discover": {"resultType": "complete", "supportedVersions": []string{mcpRevision}, "capabilities": mcp.Object{"tools": mcp.Object{}}},
		"tools/list":      {"resultType": "complete", "tools": toolList(tools), "ttlMs": 0, "cacheScope": "private"},
		"tools/call":      {"resultType": "complete", "content": []any{mcp.Object{"type": "text", "text": json.RawMessage(mcp.Append(nil, string(text)))}}},
	}
	return func(w http.ResponseWriter, r *http.Request) {
		body, readErr := io.ReadAll(r.Body)
		request, err := mcp.ParseClient(body)
		if readErr != nil || err != nil || results[request.Method] == nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		reply := (&mcp.Message{ID: request.ID, Result: results[request.Method]}).Append(nil)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		_, _ = w.Write(reply)
	}
}

// toolList returns definitions of about 700 bytes each.
func toolList(count int) json.RawMessage {
	tools := make([]any, count)
	for i := range tools {
		tools[i] = mcp.Object{
			"name":        fmt.Sprint("list_issues_", i),
			"description": "Lists the issues of a repository, newest first. Filter them by state or by label, and ask for later pages by number.",
			"annotations": mcp.Object{"readOnlyHint": true, "title": "List issues"},
			"inputSchema": mcp.Object{"type": "object", "required": []string{"owner", "repo"}, "properties": mcp.Object{
				"owner":  mcp.Object{"type": "string", "description": "The account that owns the repository"},
				"repo":   mcp.Object{"type": "string", "description": "The name of the repository"},
				"state":  mcp.Object{"type": "string", "description": "Which issues to list", "enum": []string{"open", "closed", "all"}},
				"labels": mcp.Object{"type": "array", "description": "Labels that each issue must have", "items": mcp.Object{"type": "string"}},
				"page":   mcp.Object{"type": "integer", "description": "The page to return", "minimum": 1},
			}},
		}
	}
	return mcp.Append(nil, tools)
}

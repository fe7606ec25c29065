package gate

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

const (
	readParams = `"name":"get_note","arguments":{"id":"1"},` +
		`"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	goodRead = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{` + readParams + `}}`
)

// post sends body with the headers of goodRead, but for those given as names and values in turn.
func post(site *Site, body string, headers ...string) rig.Reply {
	client := site.Proxy.Client(rig.HTTP1)
	request := client.Request(http.MethodPost, site.Endpoint, strings.NewReader(body),
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream",
		"Mcp-Protocol-Version", Stateless, "Mcp-Method", "tools/call", "Mcp-Name", "get_note")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return client.Do(request)
}

func TestParserTricksReachNoServer(t *testing.T) {
	t.Parallel()
	site := NewSite(t, Dialect{Stateless, true}).Start(Config{MCP: "expose: names"})
	with := func(old, replacement string) string { return strings.Replace(goodRead, old, replacement, 1) }
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(zipper, goodRead)
	rig.Check(t, zipper.Close())

	before := len(site.Server.Messages())
	for name, trick := range map[string][]string{
		"repeated key":        {with(`"name"`, `"name":"delete_note","name"`)},
		"escaped repeat":      {with(`"name"`, `"n\u0061me":"delete_note","name"`)},
		"case twin":           {with(`"arguments"`, `"Name":"delete_note","arguments"`)},
		"long s":              {with(`"_meta"`, `"argumentſ":{"id":"2"},"_meta"`)},
		"Kelvin sign":         {with(`"_meta":{`, `"_meta":{"key":1,"\u212aey":2,`)},
		"twin of the method":  {with(`"params"`, `"Method":"resources/read","params"`)},
		"twin in an argument": {with(`"id":"1"`, `"id":"1","ID":"2"`)},
		"batch":               {"[" + goodRead + "]"},
		"trailing value":      {goodRead + with("get_note", "delete_note")},
		"byte order mark":     {"\uFEFF" + goodRead},
		"bad UTF-8":           {with(`"1"`, "\"\xff\"")},
		"lone surrogate":      {with(`"1"`, `"\ud800"`)},
		"no id":               {with(`"id":1,`, "")},
		"null id":             {with(`"id":1`, `"id":null`)},
		"depth":               {with(`"_meta":{`, `"_meta":{"a":`+strings.Repeat("[", 62)+strings.Repeat("]", 62)+",")},
		"encoded body":        {zipped.String(), "Content-Encoding", "gzip"},
		"claimed encoding":    {goodRead, "Content-Encoding", "br"},
		"another name":        {goodRead, "Mcp-Name", "delete_note"},
		"another method":      {goodRead, "Mcp-Method", "tools/list"},
		"another revision":    {goodRead, "Mcp-Protocol-Version", Stateful},
		"another argument":    {with(`"id":"1"`, `"id":"1","owner":"acme"`), "Mcp-Param-Owner", "bolt"},
	} {
		if reply := post(site, trick[0], trick[1:]...); reply.StatusCode != http.StatusBadRequest {
			t.Errorf("%s: got %s %.200q", name, reply.Status, reply.Text)
		}
	}
	post(site, strings.Replace(goodRead, "get_note", "delete_note", 1), "Content-Type", "text/plain", "Mcp-Name", "delete_note")
	site.WantCalls(0)
	for _, m := range site.Server.Messages()[before:] {
		if m.Method != "tools/list" && m.Method != "server/discover" {
			t.Errorf("the server got %s", m.Body)
		}
	}

	reply := post(site, with(`"name":"get_note"`, ` "n\u0061me" : "get\u005fnote"`), "Mcp-Param-Other", "x")
	rig.Equal(t, "the nearest good call ran", strings.Contains(reply.Text, `get_note {\"id\":\"1\"}`), true)
	site.WantCalls(1)
	sent := site.Server.Calls()[0]
	rig.Equal(t, "it was written anew", strings.Contains(sent.Body, `"name":"get_note"`), true)
	rig.Equal(t, "a header that mirrors nothing", sent.Header.Get("Mcp-Param-Other"), "")
}

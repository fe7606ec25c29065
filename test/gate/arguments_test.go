package gate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// startReading is for behaviour that no dialect changes. It returns a function that reads get_note.
func startReading(t *testing.T, c Config) (*Site, func(arguments string) Result) {
	t.Helper()
	t.Parallel()
	site := NewSite(t, Dialect{Revision: Stateless}).Start(c)
	agent := site.Agent()
	handle := agent.Handle("get_note")
	return site, func(arguments string) Result {
		t.Helper()
		return agent.Read(handle, arguments)
	}
}

func TestArgumentsMustFitThePinnedSchema(t *testing.T) {
	site, read := startReading(t, Config{})
	for _, arguments := range []string{
		`{}`, `{"id":1}`, `["1"]`, `{"id":"1","force":true}`, `{"id":"1","Owner":"x"}`, `{"id":"1","page":{"force":true}}`,
	} {
		read(arguments).WantRefusal(refusal.ArgumentsInvalid)
	}
	// Arguments given as a string are parsed as strictly as the message.
	for _, text := range []string{`{"id":"1","id":"2"}`, `{"id":"1","ID":"2"}`, noteOne + noteOne, `{"id":"1","force":true}`} {
		read(fmt.Sprintf("%q", text)).WantRefusal(refusal.ArgumentsInvalid)
	}
	site.WantCalls(0)
	read(`{"id":"1","page":{"after":2}}`).Want(`get_note {"id":"1","page":{"after":2}}`)
}

func TestFriendlyNamesAreMappedBackBeforeTheOperatorsSchema(t *testing.T) {
	site, read := startReading(t, Config{MCP: `overrides: {get_note: {
      parameters: {team: owner}, schema: {required: [owner], properties: {owner: {const: acme}}}}}`})
	if shown := string(site.Agent().Find("")["get_note"].Parameters); !strings.Contains(shown, `"team"`) || strings.Contains(shown, `"owner"`) {
		t.Errorf("the card shows %s", shown)
	}
	for _, arguments := range []string{noteOne, `{"id":"1","team":"bolt"}`, `{"id":"1","team":"acme","owner":"bolt"}`} {
		read(arguments).WantRefusal(refusal.ArgumentsInvalid)
	}
	site.WantCalls(0)
	read(`{"id":"1","team":"acme"}`).Want(`get_note {"id":"1","owner":"acme"}`)
	rig.Equal(t, "the mirrored argument", site.Server.Calls()[0].Header.Get("Mcp-Param-Owner"), "acme")
}

func TestAToolHasItsOwnSizeLimits(t *testing.T) {
	site, read := startReading(t, Config{MCP: `overrides: {
      get_note: {limits: {request: 8KiB, response: 4KiB}}, create_note: {class: read}}`})
	note := func(size int) string { return fmt.Sprintf(`{"id":%q}`, strings.Repeat("x", size)) }
	read(note(9000)).WantRefusal(refusal.RequestTooLarge)
	site.WantCalls(0)
	read(note(5000)).WantRefusal(refusal.ResponseTooLarge)
	read(note(3000)).Want("get_note " + note(3000))
	agent := site.Agent()
	agent.Read(agent.Handle("create_note"), note(9000)).Want("create_note " + note(9000))
}

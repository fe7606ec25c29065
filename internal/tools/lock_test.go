package tools_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

func readLock(t *testing.T, text string) (*tools.Lock, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "postern.lock")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return tools.ReadLock(path)
}

func catalogue(t *testing.T, text, settings string) *tools.Catalogue {
	t.Helper()
	lock, err := readLock(t, text)
	if err != nil {
		t.Fatal(err)
	}
	c, err := lock.Catalogue(route(t, settings))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func lockOf(definitions ...mcp.Object) string {
	var lock tools.Lock
	pins := tools.Pins{Instructions: "Be brief.", Tools: map[string]mcp.Object{}}
	for _, definition := range definitions {
		pins.Tools[definition.Text("name")] = definition
	}
	lock.Set("notes", pins)
	return string(lock.Bytes())
}

func TestAPinCoversWhatTheAgentSees(t *testing.T) {
	base := object(t, `{"name":"get","inputSchema":{}}`)
	for field, pinned := range map[string]bool{
		"name": true, "title": true, "description": true, "inputSchema": true, "outputSchema": true, "annotations": true, "_meta": false, "icons": false,
	} {
		changed := maps.Clone(base)
		changed[field] = "other"
		if (tools.PinOf(changed) != tools.PinOf(base)) != pinned || (tools.Pinned(changed)[field] != nil) != pinned {
			t.Errorf("%s: want pinned to be %v", field, pinned)
		}
	}
}

func TestTheLockHidesNothingAndReadsBackTheSame(t *testing.T) {
	get := object(t, `{"name":"get","description":"Reads\r\n\u001b\u202e\u200b\udb40\udc41<b>","inputSchema":{"maximum":9007199254740993.0}}`)
	text := lockOf(get)
	if !strings.Contains(text, `"Reads\r\n\u001b\u202e\u200b\udb40\udc41<b>"`) {
		t.Errorf("the description is not escaped:\n%s", text)
	}
	wrongDigest := strings.Replace(text, tools.PinOf(get).String(), "00", 1)
	for _, form := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), wrongDigest} {
		if catalogue(t, form, "").Tool("get").Pin != tools.PinOf(get) {
			t.Errorf("the pin changed in %q", form)
		}
	}
	if catalogue(t, strings.Replace(text, "Reads", "Wipes", 1), "").Tool("get").Pin == tools.PinOf(get) {
		t.Error("the stored digest was trusted")
	}
}

func TestADamagedLockIsAnErrorAndAnAbsentOnePinsNothing(t *testing.T) {
	good := lockOf(object(t, `{"name":"a"}`), object(t, `{"name":"b"}`))
	for text, reason := range map[string]string{
		good[:40]:                              "not a lock file",
		"<<<<<<< ours\n" + good:                "not a lock file",
		good + good:                            "after the closing brace",
		`{"version":2,"new":1}`:                "version 2",
		strings.Replace(good, `"b"`, `"a"`, 1): "repeated",
	} {
		if _, err := readLock(t, text); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
	if lock, err := tools.ReadLock(""); err != nil || len(lock.Servers())+len(catalogue(t, "", "").Tools()) != 0 {
		t.Errorf("got %v, %v", lock, err)
	}
}

func TestTheCatalogueFollowsTheRoute(t *testing.T) {
	c := catalogue(t, lockOf(object(t, `{"name":"open_a"}`), object(t, `{"name":"wipe"}`)), `tools: ["open_*"], overrides: {open_a: {class: read}}`)
	if len(c.Tools()) != 1 || c.Tool("wipe") != nil || c.Tool("open_a").Class != rules.Read {
		t.Errorf("got %+v", c.Tools())
	}
	if c.Instructions("Be brief.") == "" || c.Instructions("Be bold.") != "" {
		t.Error("only the pinned instructions may pass")
	}
}

package strictyaml

import (
	"strings"
	"testing"
)

func TestAnotherToolsTagIsRefusedNotIgnored(t *testing.T) {
	var into struct {
		Methods []string `yaml:"methods"`
	}
	for _, text := range []string{"methods: !not DELETE", "methods: !not [DELETE]", "methods: [GET, !env METHOD]"} {
		if _, err := Decode([]byte(text), "", &into); err == nil || !strings.Contains(err.Error(), `line 1: methods: the tag "!`) {
			t.Errorf("%s: got %v", text, err)
		}
	}
	if _, err := Decode([]byte(`methods: [!!str GET, "!x"]`), "", &into); err != nil || len(into.Methods) != 2 {
		t.Errorf("got %v, %v", into.Methods, err)
	}
}

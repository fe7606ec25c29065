package toolgate

import (
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/mcp"
)

func TestOnlyTheSameOnePageListSkipsTheComparison(t *testing.T) {
	const (
		idFirst = `{"jsonrpc":"2.0","id":"ID","result":{"tools":[{"name":"a"}]}}`
		idLast  = `{"result":{"tools":[{"name":"a"}]},"jsonrpc":"2.0","id":"ID"}`
		idTwice = `{"result":{"tools":[{"name":"ID"}]},"jsonrpc":"2.0","id":"\u006fld"}`
	)
	for name, c := range map[string]struct {
		earlier, later []string
		want           bool
	}{
		"id first":           {[]string{idFirst}, []string{idFirst}, true},
		"id last":            {[]string{idLast}, []string{idLast}, true},
		"a changed tool":     {[]string{idFirst}, []string{strings.Replace(idFirst, `"a"`, `"b"`, 1)}, false},
		"id inside a tool":   {[]string{idTwice}, []string{idTwice}, false},
		"one of two pages":   {[]string{idFirst, idFirst}, []string{idFirst}, false},
		"now a second page":  {[]string{idFirst}, []string{idLast, idFirst}, false},
		"another call's own": {[]string{idFirst}, []string{strings.Replace(idFirst, "ID", "old", 1)}, false},
	} {
		read := func(r *listReader, id string, pages []string) {
			for _, page := range pages {
				if _, err := r.parse([]byte(strings.Replace(page, "ID", id, 1)), id, mcp.ParseServer); err != nil {
					t.Fatal(name, err)
				}
			}
		}
		var first, second listReader
		if read(&first, "old", c.earlier); first.digest != nil {
			second.earlier = &comparedList{digest: *first.digest}
		}
		if read(&second, "new", c.later); second.repeated != c.want {
			t.Errorf("%s: taken as a repeat: %v", name, second.repeated)
		}
	}
}

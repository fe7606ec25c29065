package main

import (
	"strings"
	"testing"
)

func TestReportShowsWhatDidNotPass(t *testing.T) {
	const passing = `{"Action":"output","Package":"p","Test":"TestA","Output":"chatter\n"}
		{"Action":"pass","Package":"p","Test":"TestA"}`
	const output = `{"Action":"output","Package":"p","Test":"TestB","Output":"why\n"}`
	const packageFails = `{"Action":"fail","Package":"p"}`
	for title, c := range map[string]struct {
		events, want     string
		passes, strictly bool
	}{
		"pass": {"", "1 passed, 0 failed, 0 skipped\n", true, true},
		"skip": {
			output + `{"Action":"skip","Package":"p","Test":"TestB"}`,
			"skipped p TestB\nwhy\n1 passed, 0 failed, 1 skipped\n", true, false,
		},
		"failure": {
			output + `{"Action":"fail","Package":"p","Test":"TestB"}` + packageFails,
			"why\n1 passed, 1 failed, 0 skipped\n", false, false,
		},
		"timeout": {output + packageFails, "why\n1 passed, 1 failed, 0 skipped\n", false, false},
		"build error": {
			`{"Action":"build-output","Output":"why\n"}` + packageFails,
			"why\n1 passed, 1 failed, 0 skipped\n", false, false,
		},
	} {
		t.Run(title, func(t *testing.T) {
			var out strings.Builder
			r := newReport(&out)
			if err := r.read(strings.NewReader(passing + c.events)); err != nil {
				t.Fatal(err)
			}
			if r.summarize(); out.String() != c.want {
				t.Errorf("got %q, want %q", &out, c.want)
			}
			if (r.verdict(false) == nil) != c.passes || (r.verdict(true) == nil) != c.strictly {
				t.Errorf("the verdicts are %v, and strictly %v", r.verdict(false), r.verdict(true))
			}
		})
	}
}

package audit_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/audit"
	"github.com/postern-proxy/postern/internal/refusal"
)

var sent = audit.Entry{Event: audit.Sent, Action: "POST", Person: "a\nb"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// record commits n entries, and returns the file's text.
func record(t *testing.T, dir string, n int) string {
	t.Helper()
	log := audit.Open(dir)
	for range n {
		must(t, log.Commit(t.Context(), sent))
	}
	text, err := os.ReadFile(filepath.Join(dir, audit.FileName))
	must(t, err)
	return string(text)
}

func verify(text, anchor string) (audit.Report, error) {
	return audit.Verify(strings.NewReader(text), anchor)
}

func TestVerifyFindsAnEditAGapOrAReordering(t *testing.T) {
	text := record(t, t.TempDir(), 3)
	l, other := slices.Collect(strings.Lines(text)), slices.Collect(strings.Lines(record(t, t.TempDir(), 3)))
	report, err := verify(strings.ReplaceAll(text, "}\n", "}\r\n"), "")
	if err != nil || report.Seq != 3 || report.Torn {
		t.Fatal(report, err)
	}
	for spoiled, want := range map[string]string{
		l[0] + l[1] + strings.Replace(l[2], "POST", "HEAD", 1): "line 3: it was edited",
		l[0] + l[2]:             "line 2: it holds entry 3",
		l[1] + l[2]:             "line 1: it holds entry 2",
		l[0] + l[2] + l[1]:      "line 2: it holds entry 3",
		l[0] + other[1] + l[2]:  "line 2: it does not follow",
		l[0] + "\n" + l[1]:      "line 2: it is not",
		l[0] + l[1]:             "cut short",
		strings.Join(other, ""): "written anew",
	} {
		if _, err := verify(spoiled, report.Hash); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATornLastLineLosesNothingElse(t *testing.T) {
	dir := t.TempDir()
	whole := record(t, dir, 2)
	for _, keep := range []int{1, len(whole)/2 + 20, len(whole) - 1} {
		torn := whole[:keep]
		before, err := verify(torn, "")
		if err != nil || !before.Torn {
			t.Fatal(before, err)
		}
		must(t, os.WriteFile(filepath.Join(dir, audit.FileName), []byte(torn), 0o600))
		if after, err := verify(record(t, dir, 1), before.Hash); err != nil || after.Torn || after.Seq != before.Seq+1 {
			t.Errorf("cut at %d: %v, %v", keep, after, err)
		}
	}
}

func TestWritersThatShareAFileMakeOneChain(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for range 4 {
		log := audit.Open(dir)
		for range 25 {
			writers.Go(func() {
				log.Append(audit.Entry{Event: audit.Refused})
				if err := log.Commit(t.Context(), sent); err != nil {
					t.Error(err)
				}
			})
		}
	}
	writers.Wait()
	if report, err := verify(record(t, dir, 0), ""); err != nil || report.Seq != 200 {
		t.Error(report, err)
	}
}

func TestAWriteThatCannotBeRecordedIsRefused(t *testing.T) {
	damaged := t.TempDir()
	must(t, os.WriteFile(filepath.Join(damaged, audit.FileName), []byte("not an entry\n"), 0o600))
	for _, dir := range []string{damaged, filepath.Join(damaged, "missing")} {
		if err := audit.Open(dir).Commit(t.Context(), sent); refusal.CodeOf(err) != refusal.StoreUnavailable {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

func TestAFloodOfRefusalsIsCountedAndCrowdsOutNoOtherSandbox(t *testing.T) {
	const flood = 10_000
	dir := t.TempDir()
	log := audit.Open(dir)
	for range flood {
		log.Append(audit.Entry{Event: audit.Refused, Sandbox: "loud"})
	}
	log.Append(audit.Entry{Event: audit.Refused, Sandbox: "quiet"})
	log.Close()
	kept, omitted := map[string]int{}, 0
	for line := range strings.Lines(record(t, dir, 0)) {
		var e audit.Entry
		must(t, json.Unmarshal([]byte(line), &e))
		kept[e.Sandbox]++
		omitted += e.Count
	}
	if kept["quiet"] != 1 || omitted == 0 || kept["loud"]+omitted != flood {
		t.Errorf("kept %v, omitted %d", kept, omitted)
	}
}

func TestAnEntryThatIsTooLongCostsNoOtherItsPlace(t *testing.T) {
	dir := t.TempDir()
	log, long := audit.Open(dir), audit.Entry{Event: audit.Sent, Caller: strings.Repeat("<", 2000)}
	log.Append(long)
	must(t, log.Commit(t.Context(), audit.Entry{Event: audit.Sent, Caller: strings.Repeat("x", 7000)}))
	if err := log.Commit(t.Context(), long); refusal.CodeOf(err) != refusal.StoreUnavailable {
		t.Errorf("an entry that was left out counts as recorded: %v", err)
	}
	text := record(t, dir, 0)
	if report, err := verify(text, ""); err != nil || report.Seq != 2 || !strings.Contains(text, `"event":"omitted","count":1`) {
		t.Errorf("%v, %v: %.300s", report, err, text)
	}
}

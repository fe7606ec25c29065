package telemetry_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/telemetry"
)

func record() *telemetry.Record {
	r := telemetry.Begin(telemetry.Call, netip.MustParseAddr("::1"))
	return &r
}

func TestALineIsValidJSONWhateverItsTexts(t *testing.T) {
	r := record()
	r.Route, r.Method = "a\"b\\c\n\x1b", "free-text-from-the-sandbox"
	var line struct{ Route, Method, ID string }
	if err := json.Unmarshal(telemetry.JSON(nil, r), &line); err != nil {
		t.Fatal(err)
	}
	if line.Route != r.Route || line.Method != "OTHER" || line.ID != r.ID.String() {
		t.Errorf("line = %+v", line)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestALineIsWrittenWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan string, 1)
		log := telemetry.NewLog(writerFunc(func(p []byte) (int, error) { written <- string(p); return len(p), nil }), telemetry.Text)
		defer log.Close()
		time.Sleep(time.Minute)
		log.Observe(record())
		select {
		case <-written:
		case <-time.After(time.Second):
			t.Error("nothing was written")
		}
	})
}

func TestAStuckWriterBlocksNoCallAndEveryLineIsWrittenOrCounted(t *testing.T) {
	const lines = 60_000
	r, w := io.Pipe()
	log := telemetry.NewLog(w, telemetry.JSON)
	for range lines {
		log.Observe(record())
	}
	go func() { log.Close(); _ = w.Close() }()
	written, _ := io.ReadAll(r)
	if kept := bytes.Count(written, []byte("\n")); log.Dropped() == 0 || uint64(kept)+log.Dropped() != lines {
		t.Errorf("%d written and %d dropped of %d", kept, log.Dropped(), lines)
	}
}

func TestALineCutByAFullDiskSpoilsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk strings.Builder
		log := telemetry.NewLog(writerFunc(func(p []byte) (int, error) {
			if disk.Len() == 0 {
				n, _ := disk.Write(p[:10])
				return n, syscall.ENOSPC
			}
			return disk.Write(p)
		}), telemetry.JSON)
		log.Observe(record())
		time.Sleep(time.Second)
		log.Observe(record())
		log.Close()
		if lines := strings.Split(disk.String(), "\n"); len(lines) != 3 || !json.Valid([]byte(lines[1])) || log.Dropped() != 1 {
			t.Errorf("%d dropped, and the disk holds %q", log.Dropped(), lines)
		}
	})
}

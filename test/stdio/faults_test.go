//go:build linux

package stdio

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

func TestBadLinesAreAnsweredAndCallsRunSideBySide(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	s.pinFixture("  limits: {request: 4KiB}")
	w := s.dial()
	w.send("\nnot json").want(`"id":null`, "request_malformed")
	w.send(`[{"jsonrpc":"2.0","id":2,"method":"ping"}]`).want(`"id":null`, "request_malformed")
	w.send(`{"jsonrpc":"2.0","id":"a","method":"ping","method":"tools/call"}`).want(`"id":"a"`, "request_malformed")
	w.send(`{"jsonrpc":"2.0","id":3,"method":"resources/list"}`).want(`"id":3,`, `"error"`)
	w.call(4, strings.Repeat("x", 5000)).want(`"id":4,`, "request_too_large")
	w.send(`{"method":"ping","params":{"a":"`+strings.Repeat("x", 200<<10)+`"},"jsonrpc":"2.0","id":5}`).want(`"id":5,`, "request_too_large")

	w.call(6, "hang")
	s.await("hanging")
	w.call(7, "echo").want(`"id":7,`, "echoed")
	w.call(6, "echo").want(`"id":6,`, "still in progress")
	w.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":6}}`)
	s.await("stopped")
	w.call(8, `printf '\033]0;title\007'`).want(`"id":8,`)

	w.call(9, "echo")
	rig.Check(t, w.stdin.Close())
	rest := w.exits(0, `\u001b]0;title\u0007`)
	contains(t, rest, `"id":9,`, "echoed")
	lacks(t, rest, `"id":6,`)
}

func TestServersFaultsGiveClearErrors(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	s.pinFixture("  limits: {response: 64KiB}")
	w := s.dial()
	w.call(2, "large").want(`"id":2,`, "response_too_large").call(3, "echo").want("echoed")
	w.call(4, "noise").want(`"id":4,`, "other than MCP").call(5, "echo").want("echoed")
	w.call(6, "crash").want(`"id":6,`, "origin_broke_off")
	w.exits(1, "debugging", "servers[].limits.response", "ended with status 3")

	s.dial().call(2, "babble").want(`"id":2,`, "other than MCP").exits(1, "other than MCP")

	w = s.dial().send(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"_meta":{"progressToken":1},"name":"get_act","arguments":{"act":"chatter"}}}`)
	line, err := "", error(nil)
	for err == nil && !strings.Contains(line, `"id":2,`) {
		line, err = w.stdout.ReadString('\n')
	}
	contains(t, line, "response_too_large")
	rig.Check(t, w.stdin.Close())
	w.exits(0)
}

func TestHangingToolIsCutOffAndStopped(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	s.pinFixture("")
	s.Write("postern.yaml", strings.Replace(s.read(s.path("postern.yaml")), "expose: names", "expose: names, overrides: {get_act: {limits: {timeout: 1s}}}", 1))
	contains(t, call(t, s.connect("", nil), "get_act", map[string]any{"act": "hang"}), "error: deadline_exceeded")
	s.await("stopped")
}

func TestCallsAreBoundedAndASignalLeavesNoProcess(t *testing.T) {
	s := newSite(t)
	if s == nil {
		return
	}
	s.pinFixture("")
	w := s.dial().call(2, "stubborn").want("done")
	// The FIFO has a reader for as long as the server's child lives.
	w.call(3, "mkfifo alive; setsid sleep 60 <>alive >/dev/null 2>&1 &").want(`"id":3,`)
	alive := func() bool {
		file, err := os.OpenFile(s.path("work/alive"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil && file.Close() == nil
	}
	rig.Eventually(t, "the child", alive)
	for id := range 65 {
		w.call(100+id, "hang")
	}
	w.want(`"id":164,`, "rate_limited")
	rig.Check(t, w.cmd.Process.Signal(syscall.SIGTERM))
	w.exits(0)
	rig.Equal(t, "the child lives", alive(), false)
}

//go:build endurance && linux

package endurance

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestASandboxCannotTakeEveryDescriptor(t *testing.T) {
	if !testenv.InNamespace(t) { // a process of its own, since a hard limit cannot be raised again
		return
	}
	rig.Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: 1024}))
	s := start(t, rig.New(t), "")
	crowd := s.crowd(1)
	crowd.each(900, func(i int) error {
		_, err := crowd.dial(i)
		return err
	})
	s.wantServed()
	rig.Equal(t, "some were turned away", s.Metric("postern_turned_away_total") > 0, true)
	crowd.leave()
	s.wantBase(0)
}

func TestServiceGoesOnWhenDescriptorsRunOut(t *testing.T) {
	lab := rig.New(t)
	api := lab.Origin("api.example.com", nil) // with no credential, whose file would take a descriptor to read
	s := start(t, lab, api.Route())
	client := s.bystander(rig.HTTP1)
	client.Get(api.URL).Want(200, "ok")
	// Postern divided the limit that it had at the start, so this one is really reached.
	const limit = 64
	rig.Check(t, unix.Prlimit(s.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	crowd := s.crowd(1)
	crowd.each(4*limit, func(i int) error {
		_, err := crowd.dial(i)
		return err
	})
	rig.Eventually(t, "descriptors to run out", func() bool {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
		return len(open) >= limit
	})
	client.Get(api.URL).Want(200, "ok")
	client.HTTP.CloseIdleConnections()
	crowd.leave()
	s.wantBase(0)
}

func TestAFullDiskStopsWritesButNotReads(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	lab := rig.New(t)
	rig.Check(t, syscall.Mount("tmpfs", lab.Dir, "tmpfs", 0, "size=1m,mode=700"))
	t.Cleanup(func() { _ = syscall.Unmount(lab.Dir, syscall.MNT_DETACH) })
	s := start(t, lab, "")
	filler := filepath.Join(lab.Dir, "filler")
	rig.Equal(t, "the disk is full", errors.Is(os.WriteFile(filler, make([]byte, mib), 0o600), syscall.ENOSPC), true)
	client := s.ClientFrom(rig.HTTP1, "127.0.0.10")
	post := func() int { return client.Call("POST", s.calm.URL, strings.NewReader("x")).StatusCode }
	rig.Eventually(t, "a write that cannot be recorded to be refused", func() bool { return post() != http.StatusOK })
	sent := len(s.calm.Requests())
	for range 200 {
		post()
	}
	rig.Equal(t, "writes sent with no record", len(s.calm.Requests())-sent, 0)
	s.wantServed()
	rig.Check(t, os.Remove(filler))
	rig.Eventually(t, "writes to pass again", func() bool { return post() == http.StatusOK })
	client.HTTP.CloseIdleConnections()
	s.wantBase(0)
	s.Stop()
	lab.Command("audit", "verify")
}

func TestABlockedLogHoldsUpNoCall(t *testing.T) {
	unread, pipe, err := os.Pipe()
	rig.Check(t, err)
	defer unread.Close()
	defer pipe.Close()
	lab := rig.New(t)
	lab.Stdout = pipe
	s := start(t, lab, "")
	crowd, call := s.crowd(1), head("HEAD", s.calm.Host, "/")+"\r\n"
	crowd.flood(30, func(i int) error {
		conn, err := crowd.secure(i, s.calm.Host, "")
		answers := bufio.NewReader(conn)
		for n := 0; n < 1000 && err == nil; n++ {
			if _, err = io.WriteString(conn, call); err == nil {
				err = wantStatus(answers, 200)
			}
		}
		return err
	})
	rig.Equal(t, "lines were dropped and counted", s.Metric("postern_log_lines_dropped_total") > 0, true)
	crowd.leave()
	s.wantBase(16)
	s.Stop()
}

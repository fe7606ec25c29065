//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

const (
	smallFleet, largeFleet = 10, 10_000
	// fleetTime is the least that a fleet's calls are measured for: a large heap is collected seldom, and several collections must count.
	fleetTime = 4 * time.Second
)

// posternWithFleet has size routes and size sandboxes. The last of each serves the load.
func posternWithFleet(name string, size int) proxy {
	p := posternVariant(name, "postern.yaml", nil)
	plain := p.command
	p.command = func(l *lab) []string {
		command := plain(l)
		base, err := os.ReadFile(l.path("postern.yaml"))
		l.must(err)
		var routes, sandboxes strings.Builder
		for i := range size - 1 {
			fmt.Fprintf(&routes, "  - name: r%d\n    host: api%[1]d.example.com\n    methods: [GET, POST]\n    paths: [/v1/**]\n    credential: {file: secret}\n", i)
			fmt.Fprintf(&sandboxes, "  - {name: s%d, workspace: w%[1]d, from: [10.0.%d.%d], routes: [r%[1]d]}\n", i, i/256, i%256)
		}
		config := strings.Replace(string(base), "routes:\n", "routes:\n"+routes.String(), 1)
		l.write("postern.yaml", []byte(config+"sandboxes:\n"+sandboxes.String()+"  - {name: load, from: [127.0.0.1]}\n"))
		return command
	}
	return p
}

// settled measures a proxy whose heap has reached its working size.
func settled(m measure) measure {
	return func(ctx context.Context, t trial) (float64, error) {
		if _, err := m(ctx, t); err != nil {
			return 0, err
		}
		t.duration = max(t.duration, fleetTime)
		return m(ctx, t)
	}
}

// reloadTime measures the wall-clock milliseconds from SIGHUP until Postern says that it has reloaded.
func reloadTime(ctx context.Context, t trial) (float64, error) {
	if _, err := openIdle(ctx, t.client, 1); err != nil { // an answer shows that start-up is over
		return 0, err
	}
	start := time.Now()
	if err := syscall.Kill(t.pid, syscall.SIGHUP); err != nil {
		return 0, err
	}
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		switch output := t.lab.lastOutput("proxy"); {
		case bytes.Contains(output, []byte("postern: reloaded")):
			return time.Since(start).Seconds() * 1000, nil
		case bytes.Contains(output, []byte("postern: reload failed")):
			return 0, errors.New("the reload failed")
		}
	}
	return 0, ctx.Err()
}

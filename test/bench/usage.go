//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A family is a process and its descendants, so that Squid's helpers count as Squid.
type family []int

func familyOf(root int) (family, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int][]int{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// An error means that some unrelated process has just ended.
		if parent, err := procNumber(pid, "status", "PPid"); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	members := family{root}
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i]]...)
	}
	return members, nil
}

// cpuTime is the user and system time of every thread, from clocks that count nanoseconds.
func (f family) cpuTime() (time.Duration, error) {
	var total time.Duration
	for _, pid := range f {
		clock := int32(^pid<<3 | 2) // what clock_getcpuclockid(3) returns on Linux
		var now unix.Timespec
		if err := unix.ClockGettime(clock, &now); err != nil {
			return 0, fmt.Errorf("reading the CPU clock of process %d: %w", pid, err)
		}
		total += time.Duration(now.Nano())
	}
	return total, nil
}

// residentKiB reads smaps_rollup because the figure in status is only an estimate.
func (f family) residentKiB() (int, error) {
	total := 0
	for _, pid := range f {
		resident, err := procNumber(pid, "smaps_rollup", "Rss")
		if err != nil {
			return 0, err
		}
		total += resident
	}
	return total, nil
}

// procNumber reads the number on the "key:" line of one of a process's files.
func procNumber(pid int, file, key string) (int, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(text, []byte("\n"+key+":"))
	var number int
	if _, err := fmt.Sscan(string(rest), &number); err != nil {
		return 0, fmt.Errorf("reading %s of process %d: %w", key, pid, err)
	}
	return number, nil
}

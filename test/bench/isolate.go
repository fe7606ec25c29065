//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// proxyCoreVariable names the proxy's core, and tells the second run that it is the second.
	proxyCoreVariable = "POSTERN_BENCH_PROXY_CORE"
	// Squid and nginx switch user when they are root, and the namespace has only one user.
	namespaceUser = 1000
	openFiles     = 16384
)

// rerunIsolated runs this program again in fresh namespaces, pinned to the load's core.
func rerunIsolated(ctx context.Context, bothCores bool) error {
	loadCore, proxyCore, err := twoCores()
	if err != nil {
		return err
	}
	if bothCores {
		proxyCore += "," + loadCore
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "taskset", append([]string{"-c", loadCore, self}, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), proxyCoreVariable+"="+proxyCore)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: namespaceUser, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: namespaceUser, HostID: os.Getgid(), Size: 1}},
		Credential:  &syscall.Credential{Uid: namespaceUser, Gid: namespaceUser, NoSetGroups: true},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN},
		Pdeathsig:   syscall.SIGTERM,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the benchmark needs taskset and unprivileged user namespaces: %w", err)
	}
	return cmd.Wait()
}

// twoCores picks the first and the last core that this process may use.
func twoCores() (first, last string, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return "", "", err
	}
	var cores []string
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	if len(cores) < 2 {
		return "", "", errors.New("the benchmark needs two cores")
	}
	return cores[0], cores[len(cores)-1], nil
}

func prepareNamespaces() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if loopback.Attrs().Flags&net.FlagUp != 0 {
		return fmt.Errorf("%s is set outside the benchmark's own namespace", proxyCoreVariable)
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return fmt.Errorf("bringing up loopback: %w", err)
	}
	// Squid's shared memory has fixed names, which would clash with those of another Squid.
	if err := unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mounting a private /dev/shm: %w", err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}); err != nil {
		return fmt.Errorf("the benchmark needs %d open files (ulimit -Hn): %w", openFiles, err)
	}
	return nil
}

package testenv

import (
	"bytes"
	"errors"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

// namespaceVariable names the test for which this process was started.
const namespaceVariable = "POSTERN_TEST_IN_NAMESPACE"

// InNamespace runs the calling top-level test again, as root of fresh user,
// network and mount namespaces, and relays the result. There, loopback is up,
// there is no uplink, and /run is private. It returns true in that second run:
//
//	if !testenv.InNamespace(t) {
//		return
//	}
func InNamespace(t *testing.T) bool {
	t.Helper()
	if strings.Contains(t.Name(), "/") {
		t.Fatal("InNamespace needs a top-level test")
	}
	if os.Getenv(namespaceVariable) == t.Name() {
		if err := prepareNamespace(); err != nil {
			t.Skipf("user namespaces have no privileges here: %v", err)
		}
		return true
	}

	var output bytes.Buffer
	cmd := namespaceCommand(t)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		t.Skipf("user namespaces are not available: %v", err)
	}
	err := cmd.Wait()
	switch text := output.String(); {
	case err != nil:
		t.Fatalf("in the namespace: %v\n%s", err, text)
	case strings.Contains(text, "--- SKIP: "):
		t.Skip(strings.Join(logLine.FindAllString(text, -1), "\n"))
	case !strings.Contains(text, "--- PASS: "+t.Name()):
		t.Fatalf("the test did not run in the namespace:\n%s", text)
	default:
		t.Log(text)
	}
	return false
}

var logLine = regexp.MustCompile(`\w+\.go:\d+: .*`)

func namespaceCommand(t *testing.T) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	if deadline, ok := t.Deadline(); ok {
		// The inner run times out first, so that its stacks are the ones shown.
		cmd.Args = append(cmd.Args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	cmd.Env = append(os.Environ(), namespaceVariable+"="+t.Name())
	cmd.WaitDelay = 5 * time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	dieWithParent(cmd)
	return cmd
}

func prepareNamespace() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	// A stray variable must not get the machine's own /run covered.
	if lo.Attrs().Flags&net.FlagUp != 0 {
		return errors.New("the network namespace is not fresh")
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}

// dieWithParent covers a test that panics or times out, and so runs no cleanup.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

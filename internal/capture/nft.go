package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
)

// Apply loads the interface's Ruleset. If it fails, the earlier rules stay.
func Apply(ctx context.Context, iface Interface, to Listeners) error {
	ruleset, err := Ruleset(iface, to)
	if err != nil {
		return err
	}
	if err := iface.checkLink(); err != nil {
		return err
	}
	return nft(ctx, ruleset)
}

// Remove deletes the interface's table, if there is one.
func Remove(ctx context.Context, iface Interface) error {
	return nft(ctx, iface.removal())
}

// checkLink refuses the cases in which the rules would load and match nothing.
func (i Interface) checkLink() error {
	if runtime.GOOS != "linux" {
		return errors.New("capture needs Linux")
	}
	link, err := netlink.LinkByName(i.name)
	if err != nil {
		return fmt.Errorf("cannot find the interface %q: %w", i, err)
	}
	attrs := link.Attrs()
	if attrs.Name != i.name {
		return fmt.Errorf("%q is an alternative name, which nftables does not match: use %q", i, attrs.Name)
	}
	if attrs.MasterIndex == 0 {
		return nil
	}
	master, err := netlink.LinkByIndex(attrs.MasterIndex)
	if err != nil {
		return fmt.Errorf("cannot find what %q is a port of: %w", i, err)
	}
	return fmt.Errorf("%q is a port of %q, where its traffic arrives: capture %[2]q instead", i, master.Attrs().Name)
}

func nft(ctx context.Context, script string) error {
	cmd := exec.CommandContext(ctx, "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	output, err := cmd.CombinedOutput()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("nft is not on PATH: install nftables, and run this as root")
	case err != nil:
		return fmt.Errorf("nft, which needs root or CAP_NET_ADMIN, failed: %w\n%s", err, bytes.TrimSpace(output))
	}
	return nil
}

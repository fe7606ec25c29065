//go:build !linux

package jail

import (
	"errors"
	"os"
)

var errUnsupported = errors.New("the jail needs Linux namespaces: use a Linux machine or VM, or point the command at `postern serve` with HTTPS_PROXY")

// Jail is a running command.
type Jail struct{ Network Network }

// Supported says why this system can have no jail.
func Supported() error { return errUnsupported }

// Start fails on this system.
func Start(Spec) (*Jail, error) { return nil, errUnsupported }

// Signal fails on this system.
func (*Jail) Signal(os.Signal) error { return errUnsupported }

// Wait fails on this system.
func (*Jail) Wait() (Result, error) { return Result{}, errUnsupported }

// ClosesAllSockets is false where there is no jail.
func ClosesAllSockets() bool { return false }

// CheckSeals has nothing to refuse where there is no jail.
func CheckSeals(string, []string) error { return nil }

// Recover finds nothing where there is no jail.
func Recover(string) (files Files, found bool) { return Files{}, false }

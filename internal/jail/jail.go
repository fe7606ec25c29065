// Package jail runs a command in Linux namespaces whose only network is a set
// of listeners that the caller serves. It needs no root and no helper program.
//
// Start plans the command's view of the file system and runs this program
// again as the jail's init, which builds that view, opens the listeners, and
// starts the command with no privileges. The jail ends with the command, or
// with the process that started it.
package jail

import (
	"net"
	"os"
	"path/filepath"
)

// Spec describes a jail. Its paths are absolute.
type Spec struct {
	Args  []string // Args[0] is looked up on Env's PATH, inside the jail
	Env   []string // the whole environment
	Dir   string
	Stdio [3]*os.File

	// Hidden files and folders do not exist in the jail, whatever the host later does to them.
	Hidden []string
	// Frozen files cannot be changed, replaced or, if they are missing, created.
	// One in Dir that the host replaces is set aside at the end: see [CheckSeals].
	Frozen []string
	// ReadOnly files and folders exist, and cannot be changed or replaced. Unlike
	// Frozen ones, they leave the folders around them as they are.
	ReadOnly []string

	// State is a Hidden folder that all of the user's jails share, or "".
	State string
	// Home is the folder in which files can be renamed and removed even where it is rebuilt. State must be its [StateIn].
	Home string

	// UnixSockets lets the command open unix sockets even where the kernel cannot
	// tell the host's from its own: see [ClosesAllSockets].
	UnixSockets bool

	// Foreground makes the command stand in for this process: it gets its terminal and signals.
	Foreground bool
}

// Network holds the sockets at which the command's traffic arrives. The caller closes them.
type Network struct {
	Transparent net.Listener
	DNSPackets  net.PacketConn
	DNSStreams  net.Listener
}

// Result says how a command ended.
type Result struct {
	// Status is as a shell would give it: 128 plus the number of a fatal signal,
	// 127 for a command that was not found, and 126 for one that could not be run.
	Status int
	Files  Files
	// Replaced tells of the Frozen files that the command may have had a hand in, and where they are now.
	Replaced error
}

// Files tells of a command's new files in rebuilt folders that did not get their own names on the host.
type Files struct {
	// Lost names those that could not be taken there.
	Lost []string
	// Unkept names folders that still have such files of the home folder, by their whole paths.
	Unkept []string
	// Renamed names the copies of those whose own name was taken.
	Renamed []string
}

// StateIn is the state folder of a home folder when no setting moves it. Every jail must hide it.
func StateIn(home string) string { return filepath.Join(home, ".local", "state", "postern") }

package stdio

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern-proxy/postern/rules"
)

// The jail's command is Postern itself, which checks the digests and then becomes
// the server. So it hashes the files that the server will see, once they are read-only.

const (
	checkerName = "postern-pinned"
	maxChecks   = 10
)

// checkerArgs is the command line that checks a server and runs it.
func checkerArgs(server *rules.Server) []string {
	digests := map[string]string{}
	for path, digest := range server.SHA256 {
		digests[path] = digest.String()
	}
	text, _ := json.Marshal(digests) // strings always marshal
	return append([]string{"/proc/self/exe", checkerName, string(text)}, server.Command...)
}

// awaitChecker reads the checker's verdict, which is one line ahead of the server's output.
func awaitChecker(output *bufio.Reader) error {
	verdict, err := output.ReadString('\n')
	if err != nil {
		return errors.New("the jail ended before it had checked the digests")
	}
	if verdict != "\n" {
		return errors.New(strings.TrimSpace(verdict))
	}
	return nil
}

func init() {
	if len(os.Args) < 4 || os.Args[1] != checkerName || os.Getppid() != 1 {
		return
	}
	command := os.Args[3:]
	program, err := checkFiles(os.Args[2], command[0])
	if err != nil {
		fmt.Println(strings.ReplaceAll(err.Error(), "\n", " "))
		os.Exit(1)
	}
	fmt.Println()
	err = syscall.Exec(program.execPath(), command, os.Environ())
	fmt.Fprintf(os.Stderr, "postern: cannot run %q: %v\n", program.Name(), err)
	os.Exit(126)
}

// A checkedFile is open, and had its pinned digest when its status was taken.
type checkedFile struct {
	*os.File
	status unix.Stat_t
}

// checkFiles returns the program, if it and all other files have their digests.
func checkFiles(pins, program string) (*checkedFile, error) {
	var digests map[string]rules.Digest
	if err := json.Unmarshal([]byte(pins), &digests); err != nil {
		return nil, err
	}
	files, err := checkUntilStill(slices.Sorted(maps.Keys(digests)), func(path string) (*checkedFile, error) {
		return checkFile(path, digests[path])
	})
	if err != nil {
		return nil, err
	}
	if files[program] == nil {
		return nil, fmt.Errorf("%q has no digest", program)
	}
	return files[program], nil
}

// checkUntilStill returns once no file has changed since its own check: hashing takes a while, and the
// host can still write. Another jail that links a file looks like a change, so that file is checked again.
func checkUntilStill(paths []string, check func(path string) (*checkedFile, error)) (map[string]*checkedFile, error) {
	files := map[string]*checkedFile{}
	moved := paths
	for range maxChecks {
		for _, path := range moved {
			file, err := check(path)
			if err != nil {
				return nil, err
			}
			files[path] = file
		}
		if moved = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return files[path].still() }); len(moved) == 0 {
			return files, nil
		}
	}
	return nil, fmt.Errorf("%q changed while it was being checked", moved[0])
}

func (f *checkedFile) still() bool {
	var now unix.Stat_t
	return unix.Stat(f.Name(), &now) == nil && now.Dev == f.status.Dev && now.Ino == f.status.Ino && now.Ctim == f.status.Ctim
}

func checkFile(path string, want rules.Digest) (*checkedFile, error) {
	opened, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // a FIFO would block
	if err != nil {
		return nil, fmt.Errorf("cannot read the pinned file %q: %w", path, errors.Unwrap(err))
	}
	file := &checkedFile{File: opened}
	if unix.Fstat(int(file.Fd()), &file.status) != nil || file.status.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%q is pinned, but is not a regular file", path)
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil, err
	}
	if got := rules.Digest(hash.Sum(nil)); got != want {
		return nil, fmt.Errorf("%q has changed: its SHA-256 is %s, and the config pins %s; review it before you update sha256", path, got, want)
	}
	return file, nil
}

// execPath names the very file that was hashed. A script has to go by its name, which its interpreter opens again.
func (f *checkedFile) execPath() string {
	var magic [2]byte
	if _, _ = f.ReadAt(magic[:], 0); string(magic[:]) == "#!" {
		return f.Name()
	}
	return fmt.Sprintf("/proc/self/fd/%d", f.Fd())
}

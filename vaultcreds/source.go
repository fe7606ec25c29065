package vaultcreds

import (
	"errors"
	"strings"
	"syscall"

	"golang.org/x/net/http/httpguts"
)

// maxValue is more than servers accept in a header.
const maxValue = 16 << 10

// source is a kind of place that holds a value bound for a header, as refusals name it.
type source struct{ name, key string }

var (
	secretFile   = source{"the secret file", keyFile}
	tokenFile    = source{"the vault token file", keyTokenFile}
	tokenEnv     = source{"VAULT_TOKEN", keyTokenFile}
	homeToken    = source{"VAULT_TOKEN is unset and the token file of the vault command", keyTokenFile}
	roleIDFile   = source{"the role id file", keyAuth}
	secretIDFile = source{"the secret id file", keyAuth}
	jwtFile      = source{"the login's token file", keyAuth}
	loginToken   = source{"the token from vault's login", keyAuth}
	vaultField   = source{"the vault field", keyField}
)

func (s source) refuse(problem string) error { return unavailable(s.key, s.name+" "+problem) }

// clean removes what editors and shells put around a value, and checks the rest.
func (s source) clean(value string) (string, error) {
	if len(value) > maxValue {
		return "", s.refuse("is larger than 16 KiB")
	}
	switch value = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff")); {
	case value == "":
		return "", s.refuse("is empty")
	case strings.HasPrefix(value, "\xff\xfe"): // as PowerShell's > writes it
		return "", s.refuse("is in UTF-16: save it as UTF-8")
	case !httpguts.ValidHeaderFieldValue(value):
		return "", s.refuse("holds a line break or another control character")
	}
	return value, nil
}

// read returns the clean value in a file.
func (s source) read(path string) (string, error) {
	value, err := readFile(path)
	switch {
	case err == nil:
		return s.clean(value)
	case errors.Is(err, syscall.ENOENT):
		return "", s.refuse("does not exist")
	case errors.Is(err, syscall.EACCES):
		return "", s.refuse("is not readable by this user")
	case errors.Is(err, syscall.EISDIR), errors.Is(err, syscall.ESPIPE):
		return "", s.refuse("is not a regular file")
	default:
		return "", s.refuse("cannot be read")
	}
}

// readFile returns up to maxValue+1 bytes. It runs on every call, and needs three
// system calls where os.ReadFile makes several more. On a FIFO, O_NONBLOCK keeps
// the open from waiting and pread fails.
func readFile(path string) (string, error) {
	fd, err := retryInterrupted(func() (int, error) {
		return syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	})
	if err != nil {
		return "", err
	}
	defer syscall.Close(fd)
	for buf := make([]byte, 512); ; buf = make([]byte, maxValue+1) {
		n, err := retryInterrupted(func() (int, error) { return syscall.Pread(fd, buf, 0) })
		if err != nil {
			return "", err
		}
		if n < len(buf) || n > maxValue {
			return string(buf[:n]), nil
		}
	}
}

// retryInterrupted is for FUSE and network file systems, where the runtime's signals interrupt calls.
func retryInterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, syscall.EINTR) {
			return n, err
		}
	}
}

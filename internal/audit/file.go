package audit

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

var errDamaged = errors.New("the audit record's last line is damaged; run postern audit verify, and move the file away")

// appendTo adds a batch to the file and syncs it. Every serve, run and stdio of
// a user shares the file, so each batch locks it and finds the chain's end anew.
func appendTo(path string, batch []timed) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close() // which also unlocks it
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	head, size, err := recoverHead(file)
	if err != nil {
		return err
	}
	var lines []byte
	for _, e := range batch {
		lines = head.chain(lines, e.at, e.Entry)
	}
	if _, err := file.Write(lines); err != nil {
		_ = file.Truncate(size) // so that no call is on record as sent that is now refused
		return err
	}
	if size == 0 {
		if err := syncDir(filepath.Dir(path)); err != nil {
			return err
		}
	}
	return file.Sync()
}

// recoverHead reads the last whole line. A line that a crash left torn was
// never synced, so nothing was done on the strength of it, and it is cut off.
func recoverHead(file *os.File) (head Head, size int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return head, 0, err
	}
	tail := make([]byte, min(info.Size(), 2*maxLine))
	start := info.Size() - int64(len(tail))
	if _, err := file.ReadAt(tail, start); err != nil {
		return head, 0, err
	}
	whole := tail[:bytes.LastIndexByte(tail, '\n')+1]
	if len(whole) > 0 || start > 0 {
		last, hash, err := parseLine(whole[bytes.LastIndexByte(bytes.TrimSuffix(whole, []byte("\n")), '\n')+1:])
		if err != nil {
			return head, 0, errDamaged
		}
		head = Head{last.Seq, hash}
	}
	if size = start + int64(len(whole)); size < info.Size() {
		err = file.Truncate(size)
	}
	return head, size, err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

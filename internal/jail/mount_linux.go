package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// enter builds the view and makes it the root. It returns the bare skeleton, with nothing mounted in it.
func (v view) enter() (skeleton int, err error) {
	if skeleton, err = mountSkeleton(); err != nil {
		return 0, fmt.Errorf("mounting a new root: %w", err)
	}
	// Until the pivot, an absolute path is the host's and a relative one the jail's.
	for _, step := range []func() error{v.fill, mountDev, mountProc, pivot, v.coverSockets, v.holdPins} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return skeleton, nil
}

func mountSkeleton() (int, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, err
	}
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return 0, err
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return 0, err
	}
	defer unix.Close(root)
	if err := errors.Join(unix.MoveMount(root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Fchdir(root)); err != nil {
		return 0, err
	}
	return unix.OpenTree(unix.AT_FDCWD, ".", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
}

func (v view) fill() error {
	for _, f := range v.Folders {
		if err := v.makeFolder(f); err != nil {
			return err
		}
		for _, e := range f.Entries {
			if err := carry(filepath.Join(f.Path, e.Name), e); err != nil {
				return err
			}
		}
	}
	for path, text := range v.Files {
		if err := os.WriteFile("."+path, []byte(text), 0o444); err != nil {
			return err
		}
	}
	return nil
}

// makeFolder makes it a mount point while it is empty, so that it cannot be moved with what is bound in it.
func (v view) makeFolder(f folder) error {
	place := "." + f.Path
	err := os.MkdirAll(place, 0o700)
	switch {
	case err != nil || f.Path == "/":
	case f.Path == v.Shelf.Home:
		err = bind(v.Shelf.place(f.Path), place, false)
	default:
		err = bind(place, place, false)
	}
	return errors.Join(err, os.Chmod(place, f.Mode))
}

// carry shows one of the host's entries in the jail, unless it has gone or is closed to this user.
func carry(path string, e entry) error {
	if e.Linked {
		return nil
	}
	err := e.stub("." + path)
	if errors.Is(err, fs.ErrExist) { // on the shelf
		err = nil
	}
	if e.Type == fs.ModeSymlink {
		return err
	}
	if err == nil {
		err = bind(path, "."+path, false)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EACCES) {
		return os.Remove("." + path)
	}
	return err
}

// stub makes the entry's mount point, or the copy of a symlink.
func (e entry) stub(place string) error {
	switch {
	case e.Type == fs.ModeDir:
		return unix.Mkdir(place, 0o700)
	case e.Type != fs.ModeSymlink:
		return unix.Mknod(place, unix.S_IFREG|0o600, 0)
	case e.Target != "":
		return os.Symlink(e.Target, place)
	}
	return nil
}

// bind mounts from at to, with all that is mounted below it. It follows a final symlink in neither.
func bind(from, to string, readOnly bool) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, from, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return &fs.PathError{Op: "bind", Path: from, Err: err}
	}
	defer unix.Close(tree)
	if readOnly {
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, to, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return &fs.PathError{Op: "bind", Path: from, Err: err}
	}
	return nil
}

func mountNew(kind, path string, flags uintptr, options string) error {
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, path, kind, flags|unix.MS_NOSUID, options); err != nil {
		return fmt.Errorf("mounting /%s: %w", path, err)
	}
	return nil
}

// mountDev leaves out disks, which hold every secret, and the user's other terminals.
func mountDev() error {
	err := errors.Join(
		mountNew("tmpfs", "dev", 0, "mode=755"),
		mountNew("tmpfs", "dev/shm", unix.MS_NODEV, "mode=1777"),
		mountNew("devpts", "dev/pts", unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620"),
	)
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		err = errors.Join(err, carry("/dev/"+name, entry{Type: fs.ModeDevice}))
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		err = errors.Join(err, os.Symlink(target, "dev/"+name))
	}
	if _, notTerminal := unix.IoctlGetTermios(0, unix.TCGETS); notTerminal == nil {
		// This gives the terminal a name for ttyname to find. It works without one too.
		if path, err := os.Readlink("/proc/self/fd/0"); err == nil && os.WriteFile("dev/console", nil, 0o600) == nil {
			_ = bind(path, "dev/console", false)
		}
	}
	return err
}

func mountProc() error {
	if err := mountNew("proc", "proc", unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	err := errors.Join(
		// In a mount namespace of its own, the command could rename what is pinned in this one.
		os.WriteFile("proc/sys/user/max_user_namespaces", []byte("0"), 0),
		os.WriteFile("proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
	)
	// Root needs no capability to write to these.
	for _, path := range []string{"proc/sys", "proc/sysrq-trigger", "proc/irq", "proc/bus", "proc/fs", "proc/acpi", "proc/scsi", "sys"} {
		if failure := bind(path, path, true); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func pivot() error {
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
}

// coverSockets does what it can for kernels whose Landlock does not cover unix sockets.
func (v view) coverSockets() error {
	for _, path := range v.Sockets {
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			if err := bind("/dev/null", path, false); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// holdPins sets the pins, and sets them again whenever the host replaces a pinned file, which drops its mount.
func (v view) holdPins() error {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("inotify_init", err)
	}
	if err := v.setPins(events); err != nil {
		return err
	}
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := unix.Read(events, buffer); err != nil && !errors.Is(err, unix.EINTR) || v.setPins(events) != nil {
				os.Exit(1) // takes the jail along
			}
		}
	}()
	return nil
}

// setPins watches each pin's folder anew, since the host may have replaced that too.
func (v view) setPins(events int) error {
	for _, p := range v.Pins {
		_, _ = unix.InotifyAddWatch(events, filepath.Dir(p.Path), unix.IN_CREATE|unix.IN_MOVED_TO) // it may be hidden
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, p.Path, unix.AT_SYMLINK_NOFOLLOW, 0, &stat) != nil {
			continue // hidden, or closed to this user
		}
		var mount unix.Statfs_t
		if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 && (!p.ReadOnly || unix.Statfs(p.Path, &mount) == nil && mount.Flags&unix.ST_RDONLY != 0) {
			continue
		}
		if err := bind(p.Path, p.Path, p.ReadOnly); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

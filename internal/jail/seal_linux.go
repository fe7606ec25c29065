package jail

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	sealsName    = "seals.json"
	sealsVersion = 1
	maxDigested  = 4 << 20 // hashing the binary would slow every start
)

// A seal records a frozen file in the working folder as it was before the
// command ran. A pin guards that file, but nothing can guard one that the host
// puts in its place: until its rename, an editor's new file is an ordinary file
// of that folder, which the command may write. So a replacement is never used.
type seal struct {
	Path string `json:"path"`
	Dir  string `json:"dir"` // the working folder
	// Links and End are the part of the way to the file that is in Dir. End is "" if it leads out again.
	Links []link      `json:"links"`
	End   string      `json:"end"`
	Was   fingerprint `json:"was"`

	state string
}

type link struct {
	Name   string `json:"name"`
	Target string `json:"target"`
}

type sealsFile struct {
	V     int    `json:"v"`
	Seals []seal `json:"seals"`
}

// A fingerprint is zero for anything but a regular file.
type fingerprint struct {
	Identity identity `json:"identity"`
	Linked   bool     `json:"linked"` // it has another name, by which it could be written
	Digest   string   `json:"digest"` // "" if it is large or unreadable
	size     uint64
}

type identity struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	Born   int64  `json:"born"` // tells a reused inode; 0 if the file system does not say
}

func fingerprintOf(path, state string) (f fingerprint) {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return f
	}
	f.Identity = identity{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino, nanos(stat.Btime)}
	f.Linked, f.size = stat.Nlink > 1 && hasOtherName(path, state), stat.Size
	if stat.Size > maxDigested {
		return f
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // it may be a FIFO by now
	if err != nil {
		return f
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.CopyN(hash, file, maxDigested+1); errors.Is(err, io.EOF) {
		f.Digest = hex.EncodeToString(hash.Sum(nil))
	}
	return f
}

// hasOtherName does not count the links on shelves, which no other jail can reach.
func hasOtherName(path, state string) bool {
	for range 10 { // a jail may start or end meanwhile
		var before, after unix.Stat_t
		if unix.Stat(path, &before) != nil {
			break
		}
		shelved := shelvedLinks(state, path)
		if unix.Stat(path, &after) == nil && after.Ino == before.Ino && after.Nlink == before.Nlink && after.Ctim == before.Ctim {
			return uint64(after.Nlink) > 1+shelved //nolint:unconvert // it is narrower on some processors
		}
	}
	return true
}

func newSeal(path, dir, state string) seal {
	s := seal{Path: path, Dir: dir, state: state}
	way, _ := follow(path) // a trail that ends in a loop still says where it went
	for _, name := range way.links {
		if target, err := os.Readlink(name); err == nil && below(name, dir) {
			s.Links = append(s.Links, link{name, target})
		}
	}
	if below(way.end, dir) {
		s.End, s.Was = way.end, fingerprintOf(way.end, state)
	}
	return s
}

// intact reports whether the pins have held, so that any edit was the host's, made in place.
func (s seal) intact() bool {
	now := newSeal(s.Path, s.Dir, s.state)
	return slices.Equal(now.Links, s.Links) && now.End == s.End && now.Was.Identity == s.Was.Identity &&
		(now.Was.Digest == s.Was.Digest || now.Was.Identity.Born != 0 && !now.Was.Linked && !s.Was.Linked)
}

// suspect returns the symlink or file that may be the work of a command that has ended, or "".
func (s seal) suspect() string {
	now := newSeal(s.Path, s.Dir, s.state)
	for _, l := range now.Links {
		if !slices.Contains(s.Links, l) {
			return l.Name
		}
	}
	file := now.Was
	if _, err := os.Lstat(now.End); errors.Is(err, fs.ErrNotExist) || file != (fingerprint{}) && s.intact() ||
		file.Digest != "" && !file.Linked && (file.Digest == s.Was.Digest || file.size == 0) {
		return ""
	}
	return now.End
}

func (s seal) covers(files []string) bool {
	return slices.ContainsFunc(files, func(file string) bool {
		way, _ := follow(file) // as in newSeal
		return file == s.Path || slices.Contains(way.steps, s.End) ||
			slices.ContainsFunc(s.Links, func(l link) bool { return slices.Contains(way.links, l.Name) })
	})
}

func (l *locker) writeSeals(seals []seal) error {
	text, _ := json.Marshal(sealsFile{sealsVersion, seals}) // strings and numbers always marshal
	return os.WriteFile(filepath.Join(l.dir, sealsName), text, 0o600)
}

// readSeals finds none in a torn file, since a command starts only after its seals are written.
func (l *locker) readSeals(state string) []seal {
	var stored sealsFile
	if text, err := os.ReadFile(filepath.Join(l.dir, sealsName)); err != nil || json.Unmarshal(text, &stored) != nil || stored.V != sealsVersion {
		return nil
	}
	for i := range stored.Seals {
		stored.Seals[i].state = state
	}
	return stored.Seals
}

// lift sets suspect files aside, and says so. Unless one of them stays, the seals go. The locker may be nil.
func (l *locker) lift(seals []seal) (notices error) {
	safe := true
	for _, s := range seals {
		name := s.suspect()
		if name == "" {
			continue
		}
		aside := name + ".unreviewed-" + rand.Text()[:6]
		advice := fmt.Sprintf("It is now %q: read it, and then move it back", aside)
		if err := os.Rename(name, aside); err != nil {
			safe, advice = false, fmt.Sprintf("It cannot be set aside (%v), so Postern refuses it while it is there", errors.Unwrap(err))
		}
		notices = errors.Join(notices, fmt.Errorf("%q was replaced while a jailed command could write it. %s", name, advice))
	}
	if safe && l != nil {
		_ = os.Remove(filepath.Join(l.dir, sealsName))
	}
	return notices
}

// liftSeals waits its turn, so that no check sees the seals of a jail that has given up its placeholders.
func (p *plan) liftSeals() error {
	if p.locker != nil && p.seals != nil {
		defer p.locker.takeTurn().Close()
	}
	return p.locker.lift(p.seals)
}

// CheckSeals refuses files that were replaced while a jail with this [Spec.State] could
// write them. Call it after reading them. It also sets them aside for a Postern that was killed.
func CheckSeals(state string, files []string) error {
	return eachLocker(state, func(l *locker) error {
		seals := l.readSeals(state)
		if l.held == nil {
			if i := slices.IndexFunc(seals, func(s seal) bool { return s.covers(files) && !s.intact() }); i >= 0 {
				return fmt.Errorf("%q was replaced or removed while a jailed command that can write it is running in %q: end that command first, "+
					"and keep the config outside its working folder to avoid this", seals[i].Path, seals[i].Dir)
			}
			return nil
		}
		defer l.empty()
		suspects := slices.DeleteFunc(seals, func(s seal) bool { return s.suspect() == "" })
		if len(suspects) > 0 && !slices.ContainsFunc(suspects, func(s seal) bool { return s.covers(files) }) {
			return nil // left for whoever next uses those files, who must be told
		}
		return l.lift(suspects)
	})
}

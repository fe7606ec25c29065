package jail

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxLinks = 40 // as in Linux

// A trail is the way to a file. No name in it has a symlink among its parents.
type trail struct {
	steps []string // every folder and symlink passed, and the end
	links []string // the symlinks among them
	end   string
}

// follow resolves path as the kernel would, and takes what is missing as written.
func follow(path string) (trail, error) {
	t := trail{end: "/"}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(t.end, rest[0])
		rest = rest[1:]
		if next == t.end {
			continue
		}
		t.steps = append(t.steps, next)
		target, err := os.Readlink(next)
		if err != nil {
			t.end = next
			continue
		}
		if t.links = append(t.links, next); len(t.links) > maxLinks {
			return t, fmt.Errorf("%q: too many levels of symbolic links", path)
		}
		if filepath.IsAbs(target) {
			t.end = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return t, nil
}

// Inside reports whether path, or a symlink on the way to it, is in the folder dir.
func Inside(path, dir string) bool {
	// A trail that ends in a loop still says where it went.
	way, _ := follow(path)
	folder, _ := follow(dir)
	return way.end == folder.end || slices.ContainsFunc(way.steps, func(step string) bool { return below(step, folder.end) })
}

func below(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

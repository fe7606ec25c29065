package tools

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/visible"
)

const lockVersion = 1

// Lock is what an operator has reviewed. The zero Lock pins nothing.
type Lock struct{ servers map[string]Pins }

// Pins is what was reviewed of one server.
type Pins struct {
	Instructions string
	// Tools holds the pinned fields of each definition, by name.
	Tools map[string]mcp.Object
}

type lockFile struct {
	Version int                     `json:"version"`
	Servers map[string]lockedServer `json:"servers"`
}

type lockedServer struct {
	Instructions string       `json:"instructions,omitempty"`
	Tools        []lockedTool `json:"tools,omitempty"`
}

type lockedTool struct {
	// SHA256 is for people. The definition is what they review, so the pin is always computed from that.
	SHA256     string         `json:"sha256"`
	Definition map[string]any `json:"definition"`
}

// ReadLock reads a lock file. One that is missing or empty, or the path "", pins nothing.
func ReadLock(path string) (*Lock, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	lock, err := parseLock(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, brief(err.Error()))
	}
	return lock, nil
}

func parseLock(data []byte) (*Lock, error) {
	lock := new(Lock)
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) == 0 {
		return lock, nil
	}
	file, err := decodeLock(data)
	if err != nil {
		return nil, err
	}
	for server, locked := range file.Servers {
		pins := Pins{Instructions: locked.Instructions, Tools: map[string]mcp.Object{}}
		for _, tool := range locked.Tools {
			definition := Pinned(tool.Definition)
			name := definition.Text("name")
			if name == "" || pins.Tools[name] != nil {
				return nil, fmt.Errorf("server %q: the tool name %q is empty or repeated", server, name)
			}
			pins.Tools[name] = definition
		}
		lock.Set(server, pins)
	}
	return lock, nil
}

func decodeLock(data []byte) (lockFile, error) {
	var file lockFile
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&file)
	if file.Version != lockVersion && (err == nil || file.Version != 0) {
		return file, fmt.Errorf("its format is version %d, and this Postern reads version %d", file.Version, lockVersion)
	}
	if err != nil {
		return file, fmt.Errorf("not a lock file (restore it, or delete it and run `postern tools pin`): %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return file, errors.New("there is text after the closing brace")
	}
	return file, nil
}

// Servers returns the names that have pins, in order.
func (l *Lock) Servers() []string { return slices.Sorted(maps.Keys(l.servers)) }

// Pins returns a copy of one server's pins.
func (l *Lock) Pins(server string) Pins {
	pins := Pins{Instructions: l.servers[server].Instructions, Tools: map[string]mcp.Object{}}
	maps.Copy(pins.Tools, l.servers[server].Tools)
	return pins
}

// Set replaces one server's pins. Do not call it on a Lock that a gate is using.
func (l *Lock) Set(server string, pins Pins) {
	if l.servers == nil {
		l.servers = map[string]Pins{}
	}
	l.servers[server] = pins
	if len(pins.Tools) == 0 && pins.Instructions == "" {
		delete(l.servers, server)
	}
}

// Bytes returns the lock file: sorted, a value to a line, with nothing hidden from a reviewer.
func (l *Lock) Bytes() []byte {
	file := lockFile{Version: lockVersion, Servers: map[string]lockedServer{}}
	for server, pins := range l.servers {
		locked := lockedServer{Instructions: pins.Instructions}
		for _, name := range slices.Sorted(maps.Keys(pins.Tools)) {
			locked.Tools = append(locked.Tools, lockedTool{PinOf(pins.Tools[name]).String(), Pinned(pins.Tools[name])})
		}
		file.Servers[server] = locked
	}
	return []byte(strings.Join(Lines(file), "\n") + "\n")
}

// Lines returns a JSON value as indented lines that are safe to show.
func Lines(value any) []string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		panic(err) // every caller's value was parsed from JSON
	}
	var lines []string
	for line := range strings.Lines(text.String()) {
		lines = append(lines, visible.Text(strings.TrimSuffix(line, "\n")))
	}
	return lines
}

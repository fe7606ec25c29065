package vaultcreds

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/postern-proxy/postern/rules"
)

// maxLocations bounds the paths remembered, which grow with the workspaces that come and go.
const maxLocations = 1 << 16

// kv reads from Vault's key-value engines. It remembers where a secret is, never what it is.
type kv struct {
	session   *session
	leases    *leases
	locations sync.Map // a path from the config → location
	located   atomic.Int64
}

// location is where the API serves a secret.
type location struct {
	path      string
	versioned bool // KV 2
	minted    bool // another engine, which can make a secret for each read
}

var (
	errNotKV    = unavailable(keyPath, "the vault path is not in a kv engine")
	errNoSecret = unavailable(keyPath, "vault has no secret at the path")
)

type fields map[string]json.RawMessage

// isMinted reports whether the path was last seen outside KV.
func (k *kv) isMinted(path string) bool {
	remembered, _ := k.locations.Load(path)
	at, _ := remembered.(location)
	return at.minted
}

// remember starts afresh when it is full, which costs each path in use one more question.
func (k *kv) remember(path string, at location) {
	if k.located.Add(1)%maxLocations == 0 {
		k.locations.Clear()
	}
	k.locations.Store(path, at)
}

func (k *kv) get(ctx context.Context, path string, data any) (reply, error) {
	return k.session.do(ctx, request{op: opRead, method: http.MethodGet, path: path, data: data})
}

// read is shared among calls, so it returns errNotKV for a secret that each must read for itself.
func (k *kv) read(ctx context.Context, ref rules.VaultRef) (*secret, error) {
	remembered, _ := k.locations.Load(ref.Path)
	old, known := remembered.(location)
	var oldErr error
	if known = known && !old.minted; known {
		s, err := k.readAt(ctx, old, ref.Field)
		if err == nil {
			return s, nil
		}
		if errors.Is(err, errNotKV) {
			k.remember(ref.Path, location{minted: true})
			return nil, err
		}
		oldErr = err // perhaps the engine was upgraded or mounted anew
	}
	at, err := k.locate(ctx, ref.Path)
	if known && (err != nil || at == old) {
		return nil, oldErr
	}
	if err != nil {
		return nil, err
	}
	k.remember(ref.Path, at)
	if at.minted {
		return nil, errNotKV
	}
	return k.readAt(ctx, at, ref.Field)
}

// mountOf is where Vault describes a path's mount, to any token that may read the path.
func mountOf(path string) string { return "sys/internal/ui/mounts/" + path }

// mountInfo is that description.
type mountInfo struct {
	Path, Type string
	Options    struct{ Version string }
}

func (m mountInfo) engine() string  { return strings.TrimPrefix(m.Type, "ns_") }
func (m mountInfo) isKV() bool      { return m.engine() == "kv" || m.engine() == "generic" }
func (m mountInfo) versioned() bool { return m.Options.Version == "2" }

func (k *kv) locate(ctx context.Context, path string) (location, error) {
	var mount mountInfo
	answer, err := k.get(ctx, mountOf(path), &mount)
	if err != nil {
		return location{}, err
	}
	switch engine := mount.engine(); {
	// These hold Postern's own token and Vault's settings, which no origin should get.
	case answer.missing, engine == "system", engine == "token", engine == "cubbyhole":
		return location{}, unavailable(keyPath, "the vault path is not in a secrets engine")
	case !mount.isKV():
		return location{minted: true}, nil
	case !mount.versioned():
		return location{path: path}, nil
	}
	data, ok := dataPath(path, mount.Path)
	if !ok {
		return location{}, unavailable(keyPath, "the vault path names an engine but no secret")
	}
	return location{path: data, versioned: true}, nil
}

// dataPath is where KV 2 serves path, which it returns unchanged if that is not below mount.
func dataPath(path, mount string) (data string, ok bool) {
	// The path may begin with a namespace, which the mount's path leaves out.
	namespace, name, ok := strings.Cut("/"+path, "/"+mount)
	if !ok {
		return path, false
	}
	return (namespace + "/" + mount + "data/" + name)[1:], true
}

func (k *kv) readAt(ctx context.Context, at location, field string) (*secret, error) {
	var entry struct {
		Data     fields
		Metadata struct {
			Version      int
			Destroyed    bool
			DeletionTime string `json:"deletion_time"`
		}
	}
	var data any = &entry.Data
	if at.versioned {
		data = &entry
	}
	answer, err := k.get(ctx, at.path, data)
	switch {
	case answer.LeaseID != "": // another engine has taken the mount's place
		k.leases.discard(answer)
		return nil, errNotKV
	case err != nil:
		return nil, err
	case !answer.missing && entry.Data != nil:
		return entry.Data.secret(field, entry.Metadata.Version)
	case entry.Metadata.Destroyed:
		return nil, unavailable(keyPath, "the secret's latest version in vault is destroyed")
	case entry.Metadata.DeletionTime != "":
		return nil, unavailable(keyPath, "the secret's latest version in vault is deleted")
	case at.versioned && strings.Contains(at.path, "/data/data/"):
		return nil, unavailable(keyPath, "vault has no secret at the path: write it as `vault kv get` takes it, without data/")
	default:
		return nil, errNoSecret
	}
}

func (f fields) secret(field string, version int) (*secret, error) {
	raw, ok := f[field]
	if !ok {
		return nil, vaultField.refuse("does not exist")
	}
	var text *string
	if json.Unmarshal(raw, &text) != nil || text == nil {
		return nil, vaultField.refuse("is not a string")
	}
	value, err := vaultField.clean(*text)
	if err != nil {
		return nil, err
	}
	return newSecret(value, version), nil
}

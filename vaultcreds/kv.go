package vaultcreds

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/postern-proxy/postern/rules"
)

// kv reads from Vault's key-value engines. It remembers where a secret is, never what it is.
type kv struct {
	session   *session
	leases    *leases
	locations sync.Map // a path from the config → location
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
			k.locations.Store(ref.Path, location{minted: true})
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
	k.locations.Store(ref.Path, at)
	if at.minted {
		return nil, errNotKV
	}
	return k.readAt(ctx, at, ref.Field)
}

// locate asks Vault about the mount, which any token that may read the path can do.
func (k *kv) locate(ctx context.Context, path string) (location, error) {
	var mount struct {
		Path, Type string
		Options    struct{ Version string }
	}
	answer, err := k.get(ctx, "sys/internal/ui/mounts/"+path, &mount)
	if err != nil {
		return location{}, err
	}
	switch engine := strings.TrimPrefix(mount.Type, "ns_"); {
	// These hold Postern's own token and Vault's settings, which no origin should get.
	case answer.missing, engine == "system", engine == "token", engine == "cubbyhole":
		return location{}, unavailable(keyPath, "the vault path is not in a secrets engine")
	case engine != "kv" && engine != "generic":
		return location{minted: true}, nil
	}
	if mount.Options.Version != "2" {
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

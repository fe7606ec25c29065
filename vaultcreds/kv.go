package vaultcreds

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	"github.com/postern-proxy/postern/rules"
)

// kv reads from Vault's key-value engines. It remembers where a secret is, never what it is.
type kv struct {
	vault     *vault
	locations sync.Map // a path from the config → location
}

// location is where the API serves a secret.
type location struct {
	path      string
	versioned bool // KV 2
}

type fields map[string]json.RawMessage

func (k *kv) read(ctx context.Context, ref rules.VaultRef) (*secret, error) {
	remembered, _ := k.locations.Load(ref.Path)
	old, known := remembered.(location)
	var oldErr error
	if known {
		s, err := k.readAt(ctx, old, ref.Field)
		if err == nil {
			return s, nil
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
	return k.readAt(ctx, at, ref.Field)
}

// locate asks Vault about the mount, which any token that may read the path can do.
func (k *kv) locate(ctx context.Context, path string) (location, error) {
	var mount struct {
		Path, Type string
		Options    struct{ Version string }
	}
	found, err := k.vault.get(ctx, "sys/internal/ui/mounts/"+path, &mount)
	if err != nil {
		return location{}, err
	}
	// Other engines can mint a secret on each read, which calls must not share.
	if !found || mount.Type != "kv" && mount.Type != "generic" {
		return location{}, unavailable(keyPath, "the vault path is not in a kv engine")
	}
	if mount.Options.Version != "2" {
		return location{path: path}, nil
	}
	// The path may begin with a namespace, which the mount's path leaves out.
	namespace, name, ok := strings.Cut("/"+path, "/"+mount.Path)
	if !ok {
		return location{}, unavailable(keyPath, "the vault path names an engine but no secret")
	}
	return location{path: (namespace + "/" + mount.Path + "data/" + name)[1:], versioned: true}, nil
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
	var found bool
	var err error
	if at.versioned {
		found, err = k.vault.get(ctx, at.path, &entry)
	} else {
		found, err = k.vault.get(ctx, at.path, &entry.Data)
	}
	switch {
	case err != nil:
		return nil, err
	case found && entry.Data != nil:
		return entry.Data.secret(field, entry.Metadata.Version)
	case entry.Metadata.Destroyed:
		return nil, unavailable(keyPath, "the secret's latest version in vault is destroyed")
	case entry.Metadata.DeletionTime != "":
		return nil, unavailable(keyPath, "the secret's latest version in vault is deleted")
	default:
		return nil, unavailable(keyPath, "vault has no secret at the path")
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

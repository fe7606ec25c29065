package vaultcreds

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postern-proxy/postern/rules"
)

// UserID returns the opaque id by which g's origin knows the caller, or "" if its route sends none.
func (r *Reader) UserID(ctx context.Context, g *rules.Grant) (string, error) {
	if err := g.Check(); err != nil {
		return "", err
	}
	header, subject := g.UserID()
	if header == "" {
		return "", nil
	}
	where := r.userIDKey
	if where == (rules.Secret{}) {
		where.File = filepath.Join(r.stateDir, "user-id.v1.key")
		if r.stateDir == "" || createKey(where.File) != nil {
			return "", unavailable("user_id_key", "the key for user ids cannot be made in state_dir")
		}
	}
	key, err := r.Value(ctx, where)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(subject))
	return hex.EncodeToString(mac.Sum(nil)[:16]), nil
}

// createKey makes a key unless there is one. It appears whole or not at all, so that processes which race agree.
func createKey(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".user-id-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(rand.Text() + rand.Text() + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

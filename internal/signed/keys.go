package signed

import (
	"cmp"
	"context"

	"github.com/postern-proxy/postern/internal/paced"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const minKeyLength = 32

var (
	errShortKey = &refusal.Error{
		Code: refusal.CredentialUnavailable, What: "a control key is shorter than 32 characters",
		Key: "admin.control_keys", Cause: "a control key is too short",
	}
	errUnreadKey = &refusal.Error{
		Code: refusal.CredentialUnavailable, What: "a control key could not be read",
		Key: "admin.control_keys", Cause: "a control key could not be read",
	}
)

// ReadKeys reads control keys. If it could not get them all, it returns the others beside a refusal.
func ReadKeys(ctx context.Context, secrets []rules.Secret, read func(context.Context, rules.Secret) (string, error)) (keys []Key, failed error) {
	for _, secret := range secrets {
		switch value, err := read(ctx, secret); {
		case err != nil:
			failed = cmp.Or[error](failed, errUnreadKey)
		case len(value) < minKeyLength:
			failed = cmp.Or[error](failed, errShortKey)
		default:
			keys = append(keys, Key(value))
		}
	}
	return keys, failed
}

// Keys are those that may have signed a request. They are read for each, so a key that
// was replaced stops working at once, but requests that are not accepted share a few reads a second.
type Keys struct {
	control *paced.Reads[[]Key]
	id      string // of the registration that they are derived for, if any
}

// NewKeys returns the control keys that read finds, as ReadKeys does.
func NewKeys(read func(context.Context) ([]Key, error)) Keys { return Keys{control: paced.New(read)} }

// For gives one registration's key under each control key.
func (k Keys) For(id string) Keys { return Keys{k.control, id} }

// First returns the key to hand out, to somebody who has proved who they are.
func (k Keys) First(ctx context.Context) (Key, error) {
	keys, err := k.read(ctx)
	if err != nil || len(keys) == 0 {
		return "", cmp.Or[error](err, errUnreadKey)
	}
	k.control.Vouch()
	return keys[0], nil
}

func (k Keys) read(ctx context.Context) ([]Key, error) {
	control, err := k.control.Do(ctx)
	if err != nil && refusal.CodeOf(err) == "" { // the wait was given up
		err = errUnreadKey
	}
	if k.id == "" {
		return control, err
	}
	derived := make([]Key, len(control))
	for i, key := range control {
		derived[i] = key.For(k.id)
	}
	return derived, err
}

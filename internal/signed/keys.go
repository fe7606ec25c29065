package signed

import (
	"cmp"
	"context"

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

// Keys finds the keys that may have signed a request. If it could not get them all, it returns the others beside an error.
type Keys func(context.Context) ([]Key, error)

// ReadKeys reads control keys as a Keys does.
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

// For gives one registration's key under each control key.
func (k Keys) For(id string) Keys {
	return func(ctx context.Context) ([]Key, error) {
		control, err := k(ctx)
		derived := make([]Key, len(control))
		for i, key := range control {
			derived[i] = key.For(id)
		}
		return derived, err
	}
}

package signed

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
)

const (
	maxSkew = 30 * time.Second
	// MaxBody bounds a signed body, which is held in memory until its digest is known.
	MaxBody = 1 << 20
)

// A full shelf refuses: to evict a nonce would let it work again.
var nonces = &store.Space{Name: "nonce.v1", PerOwner: 1 << 16}

// Rejection says why a signature does not count. Its text is fixed.
type Rejection string

func (r Rejection) Error() string { return string(r) }

// ErrMismatch is all that somebody who lacks the key is told.
const ErrMismatch Rejection = "the signature does not match"

const (
	errForm     Rejection = "expected " + Scheme + " time=MILLISECONDS, nonce=NONCE, digest=HEX, signature=HEX"
	errTime     Rejection = "the signature's time is not within 30 s of Postern's clock"
	errDigest   Rejection = "the body is not the one that was signed"
	errReplayed Rejection = "the nonce has been used"
	errEarly    Rejection = "the request was signed before the store started; sign it again"
)

var (
	errTooLarge = &refusal.Error{Code: refusal.RequestTooLarge, What: "a signed request's body is at most 1 MiB"}
	errTooMany  = &refusal.Error{Code: refusal.RateLimited, What: "too many signed requests within a minute"}
)

// Verifier checks the requests of one signer.
type Verifier struct {
	Store store.Store
	// Signer owns the nonces, so that nobody can spend or crowd out another's.
	Signer string
	Keys   Keys
}

// Verify accepts a request once, and leaves its body readable. An error is a Rejection or a refusal.
// Only a holder of the key gets a body read or a nonce stored.
func (v Verifier) Verify(r *http.Request, s Signature) error {
	if !s.fresh() {
		return errTime
	}
	keys, err := v.Keys.read(r.Context())
	message := s.message(r.Method, r.RequestURI)
	if !slices.ContainsFunc(keys, func(k Key) bool { return hmac.Equal([]byte(k.mac(message)), []byte(s.mac)) }) {
		return cmp.Or[error](err, ErrMismatch)
	}
	if err := s.checkBody(r); err != nil {
		return err
	}
	if err := v.spend(r.Context(), s); err != nil {
		return err
	}
	v.Keys.control.Vouch() // only now: anybody who saw the request could send it again
	return nil
}

func (s Signature) fresh() bool { return time.Since(s.at()).Abs() < maxSkew }

func (s Signature) checkBody(r *http.Request) (err error) {
	var body []byte
	if r.ContentLength != 0 {
		body, err = io.ReadAll(io.LimitReader(r.Body, MaxBody+1))
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	switch {
	case len(body) > MaxBody:
		return errTooLarge
	case err != nil || digestOf(body) != s.digest:
		return errDigest
	}
	return nil
}

func (v Verifier) spend(ctx context.Context, s Signature) error {
	unused, err := v.Store.Swap(ctx, store.Shelf{Space: nonces, Owner: v.Signer}, s.nonce, nil, []byte{1}, 2*maxSkew)
	switch {
	case errors.Is(err, store.ErrFull):
		return errTooMany
	case err != nil:
		return err
	case !unused:
		return errReplayed
	}
	// Both are asked last: the store may have restarted, or the first use expired, while the body came.
	since, err := v.Store.Since(ctx)
	switch {
	case err != nil:
		return err
	case s.at().Before(since.Truncate(time.Millisecond)):
		return errEarly
	case !s.fresh():
		return errTime
	}
	return nil
}

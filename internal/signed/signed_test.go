package signed

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-proxy/postern/internal/store"
)

// startedAt is a store whose start follows the test's clock.
type startedAt struct {
	store.Memory
	start time.Time
}

func (s *startedAt) Since(context.Context) (time.Time, error) { return s.start, nil }

func TestASignatureCoversItsRequestAndWorksOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nonces := new(startedAt)
		v := Verifier{Store: nonces, Keys: NewKeys(func(context.Context) ([]Key, error) { return []Key{"other", "key"}, nil })}
		check := func(want error, s Signature, method, target, body string) {
			t.Helper()
			parsed, err := Parse(s.String())
			if err == nil {
				err = v.Verify(httptest.NewRequest(method, target, strings.NewReader(body)), parsed)
			}
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		at := func(offset time.Duration) Signature {
			return Sign("key", "PUT", "/a?b", []byte("c"), time.Now().Add(offset))
		}

		good := at(29 * time.Second)
		check(ErrMismatch, good, "POST", "/a?b", "c")
		check(ErrMismatch, good, "PUT", "/a", "c")
		check(errDigest, good, "PUT", "/a?b", "")
		for _, change := range []func(*Signature){
			func(s *Signature) { s.nonce += "x" },
			func(s *Signature) { s.time = at(0).time },
			func(s *Signature) { s.digest = digestOf(nil) },
			func(s *Signature) { s.mac = Key("key").For("id").mac(s.message("PUT", "/a?b")) },
		} {
			changed := good
			change(&changed)
			check(ErrMismatch, changed, "PUT", "/a?b", "c")
		}
		check(errForm, Signature{}, "PUT", "/a?b", "c")
		check(nil, good, "PUT", "/a?b", "c") // no failure has spent its nonce
		time.Sleep(58 * time.Second)
		check(errReplayed, good, "PUT", "/a?b", "c")
		time.Sleep(2 * time.Second)
		check(errTime, good, "PUT", "/a?b", "c")

		check(errTime, at(31*time.Second), "PUT", "/a?b", "c")
		check(nil, at(-29*time.Second), "PUT", "/a?b", "c")
		nonces.start = time.Now()
		check(errEarly, at(-time.Second), "PUT", "/a?b", "c")
		check(nil, at(0), "PUT", "/a?b", "c")
	})
}

func TestOnlyAcceptedRequestsGetTheKeysReadAtFullSpeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := Verifier{Store: new(startedAt), Keys: NewKeys(func(context.Context) ([]Key, error) { return []Key{"key"}, nil })}
		fifty := func(want error, next func() Signature) time.Duration {
			began := time.Now()
			for range 50 {
				if err := v.Verify(httptest.NewRequest(http.MethodGet, "/", nil), next()); !errors.Is(err, want) {
					t.Fatalf("got %v, want %v", err, want)
				}
			}
			return time.Since(began)
		}
		var last Signature
		accepted := fifty(nil, func() Signature { last = Sign("key", "GET", "/", nil, time.Now()); return last })
		replayed := fifty(errReplayed, func() Signature { return last })
		forged := fifty(ErrMismatch, func() Signature { return Sign("guess", "GET", "/", nil, time.Now()) })
		if accepted != 0 || min(replayed, forged) < 4*time.Second {
			t.Errorf("accepted in %v, replayed in %v, forged in %v", accepted, replayed, forged)
		}
	})
}

package control

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/store"
)

var (
	errOff      = errors.New("the control API is off: the config has no admin.control_keys")
	errNoMethod = errors.New("the control API has no such method and path")
)

// failure is the body of every answer of no.
type failure struct {
	Code    string `json:"code"`
	Message string `json:"error"`
}

// Signed returns the API for the holders of a control key.
func (a API) Signed(nonces store.Store, keys signed.Keys) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST "+sandboxesPath, answer(http.StatusCreated, a.add))
	mux.Handle("GET "+sandboxesPath, answer(http.StatusOK, a.list))
	mux.Handle("DELETE "+sandboxesPath+"/{name}", answer(http.StatusOK, a.remove))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fail(w, errNoMethod) })
	verifier := signed.Verifier{Store: nonces, Signer: "control", Keys: keys}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.authenticate(verifier, r); err != nil {
			fail(w, err)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (a API) authenticate(verifier signed.Verifier, r *http.Request) error {
	if a.Policy().Settings().Admin.ControlKeys == nil {
		return errOff
	}
	signature, err := signed.Parse(r.Header.Get("Authorization"))
	if err != nil {
		return err
	}
	if signature.Sandbox != "" {
		return signed.ErrMismatch
	}
	return verifier.Verify(r, signature)
}

func answer[T any](status int, act func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if result, err := act(r); err != nil {
			fail(w, err)
		} else {
			write(w, status, result)
		}
	})
}

func fail(w http.ResponseWriter, err error) {
	status, code := classify(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", signed.Scheme)
	}
	write(w, status, failure{code, err.Error()})
}

func classify(err error) (status int, code string) {
	switch refused := refusal.CodeOf(err); {
	case errors.As(err, new(signed.Rejection)):
		return http.StatusUnauthorized, "signature_invalid"
	case errors.Is(err, fleet.ErrInvalid):
		return http.StatusBadRequest, string(refusal.RequestMalformed)
	case errors.Is(err, fleet.ErrTaken):
		return http.StatusConflict, "taken"
	case errors.Is(err, fleet.ErrNotFound), errors.Is(err, errOff), errors.Is(err, errNoMethod):
		return http.StatusNotFound, "not_found"
	case errors.Is(err, store.ErrFull):
		return http.StatusTooManyRequests, string(refusal.RateLimited)
	case refused != "":
		return refused.Status(), string(refused)
	default:
		return http.StatusServiceUnavailable, string(refusal.StoreUnavailable)
	}
}

func write[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

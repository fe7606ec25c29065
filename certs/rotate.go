package certs

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/caddyserver/certmagic"
)

// Role is a root's part in a rotation.
type Role string

// A root goes through these in order.
const (
	Next     Role = "next"
	Signing  Role = "signing"
	Retiring Role = "retiring"
)

// Root describes one certificate in ca.pem.
type Root struct {
	Role    Role      `json:"role"`
	Name    string    `json:"name"`
	SHA256  string    `json:"sha256"`
	Expires time.Time `json:"expires"`
}

// State is where Postern's own roots stand. The times are zero unless a rotation is under way.
type State struct {
	Roots []Root `json:"roots"`
	// SwitchAt is when the new root starts to sign, and RetireAt when the old one is deleted.
	SwitchAt time.Time `json:"switch_at,omitzero"`
	RetireAt time.Time `json:"retire_at,omitzero"`
}

// Status returns the state of the roots kept in dir, after taking any step of a rotation that is due.
func Status(dir string) (State, error) {
	if err := checkKept(dir); err != nil {
		return State{}, err
	}
	r, err := settle(dir)
	if err != nil {
		return State{}, err
	}
	return r.state(), nil
}

// Rotate adds a new root to ca.pem, which starts to sign after overlap. Every Authority
// open on dir follows. During a rotation it adds none, and can only bring the switch forward.
func Rotate(dir string, overlap time.Duration) (State, error) {
	if overlap < 0 {
		return State{}, errors.New("the overlap is negative")
	}
	if err := checkKept(dir); err != nil {
		return State{}, err
	}
	r, err := update(dir, func(r *ring) error { return r.rotate(time.Now().Add(overlap).UTC().Truncate(time.Second)) })
	if err != nil {
		return State{}, err
	}
	return r.state(), nil
}

func checkKept(dir string) error {
	if dir == "" || missing(filepath.Join(dir, privateDir)) {
		return fmt.Errorf("%q holds no root of Postern's own; the first start makes one", dir)
	}
	return nil
}

func (r *ring) rotate(at time.Time) error {
	if !r.rotating() {
		root, err := newRoot()
		if err != nil {
			return err
		}
		key, err := certmagic.PEMEncodePrivateKey(root.key)
		if err != nil {
			return err
		}
		r.Roots = append(r.Roots, storedRoot{string(encodeCerts(root.top())), string(key)})
		r.SwitchAt = r.signer.expiry() // the old root cannot sign past its end
	}
	if at.Before(r.SwitchAt) {
		r.SwitchAt = at
	}
	r.unsaved = true
	return r.resolve()
}

func (r *ring) state() State {
	var state State
	if r.rotating() {
		state.SwitchAt, state.RetireAt = r.SwitchAt, r.SwitchAt.Add(retireAfter)
	}
	for i, cert := range r.certs {
		role := Next
		if cert.Equal(r.signer.top()) {
			role = Signing
		} else if i == 0 {
			role = Retiring
		}
		sum := sha256.Sum256(cert.Raw)
		state.Roots = append(state.Roots, Root{role, cert.Subject.CommonName, hex.EncodeToString(sum[:]), cert.NotAfter})
	}
	return state
}

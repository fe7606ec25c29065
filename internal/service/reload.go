package service

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/proxy"
	"github.com/postern-proxy/postern/rules"
)

// live is what a reload replaces.
type live struct {
	policy atomic.Pointer[rules.Policy]
	hash   atomic.Pointer[string] // of the policy and its lock

	mu       sync.Mutex
	calls    *proxy.Proxy // nil until Serve
	hasVault bool
	headroom []byte
}

// Policy is the one in force. Do not keep it.
func (s *Service) Policy() *rules.Policy { return s.live.policy.Load() }

func (l *live) start(policy *rules.Policy, lock *tools.Lock) {
	l.hasVault = policy.UsesVault()
	l.set(policy, lock)
}

func (l *live) set(policy *rules.Policy, lock *tools.Lock) {
	sum := sha256.Sum256(append([]byte(policy.Version()), lock.Bytes()...))
	l.hash.Store(new(hex.EncodeToString(sum[:])))
	l.policy.Store(policy)
	l.makeHeadroom(policy)
	if l.calls != nil {
		l.calls.SetPolicy(policy)
	}
}

// follow has reloads reach calls, including one that came after it was made.
func (l *live) follow(calls *proxy.Proxy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = calls
	calls.SetPolicy(l.policy.Load())
}

// makeHeadroom has collections come less often: a proxy's live heap is tiny, so one would run every few hundred calls,
// and each must trace the whole policy. The collector counts these bytes as live but never scans them.
// Raising GOGC instead would multiply the memory of connections too.
func (l *live) makeHeadroom(policy *rules.Policy) {
	const least, perEntry, step, most = 8 << 20, 4 << 10, 4 << 20, 256 << 20
	size := min(least+policy.Size()*perEntry/step*step, most)
	if size != len(l.headroom) && os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		l.headroom = make([]byte, size)
	}
}

// candidate is a config and its lock, checked but not in force.
type candidate struct {
	policy *rules.Policy
	lock   *tools.Lock
}

func (s *Service) prepare(path string) (candidate, error) {
	policy, err := Load(path)
	if err != nil {
		return candidate{}, err
	}
	if keys := s.settings.NeedsRestart(policy.Settings()); keys != nil {
		return candidate{}, fmt.Errorf("a change to %s needs a restart", strings.Join(keys, ", "))
	}
	if !s.live.hasVault && policy.UsesVault() {
		return candidate{}, errors.New("the first use of vault needs a restart")
	}
	if err := s.fleet.CheckSources(policy); err != nil {
		return candidate{}, err
	}
	lock, err := readLock(policy)
	return candidate{policy, lock}, err
}

// install puts c in force, and returns its hash.
func (s *Service) install(c candidate) string {
	s.live.mu.Lock()
	defer s.live.mu.Unlock()
	previous := s.Policy()
	next := c.policy.Succeeding(previous)
	s.gate.Reload(previous, next, c.lock)
	s.live.set(next, c.lock)
	s.fleet.Reloaded()
	return *s.live.hash.Load()
}

//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/test/gate"
	"github.com/postern-proxy/postern/test/rig"
)

// burst is how many calls start together, so that they share reads of a secret and writes to a socket.
const burst = 8

type kind struct {
	name string
	make func(*call) error
}

// kinds repeats an entry to make it more common.
var kinds = []kind{
	{"small", (*call).small}, {"small", (*call).small}, {"small", (*call).small}, {"small", (*call).small},
	{"write", (*call).write}, {"write", (*call).write}, {"write", (*call).write},
	{"large", (*call).large}, {"compressed", (*call).compressed}, {"upload", (*call).upload},
	{"event stream", (*call).events}, {"WebSocket", (*call).webSocket}, {"tool read", (*call).toolRead},
	{"abandoned answer", (*call).abandon}, {"cut answer", (*call).cut}, {"dropped write", (*call).dropped},
}

// caller is one client in one sandbox.
type caller struct {
	*site
	workspace        string
	version          rig.Version
	client, upgrader *http.Client
	agent            *gate.Agent
	handle           string
	random           *rand.Rand
	calls            atomic.Int64
}

func (c *caller) run(ctx context.Context) {
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		var running sync.WaitGroup
		to := c.targets[c.random.IntN(len(c.targets))]
		for range burst {
			k := kinds[c.random.IntN(len(kinds))]
			running.Go(func() { c.attempt(k, to) })
		}
		running.Wait()
	}
}

func (c *caller) attempt(k kind, to target) {
	before := c.outages.Load()
	call := c.newCall(to)
	err := k.make(call)
	switch {
	case err == nil:
		c.ledger.count("call: " + k.name)
		c.ledger.count(fmt.Sprintf("caller: %s over HTTP/%d", c.workspace, c.version))
	case to.fromVault && outageExplains(err, before, c.outages.Load()):
		c.ledger.count("refused while Vault was down")
	default:
		c.ledger.check(fmt.Sprintf("%s %s to %s", k.name, call.id, to.Name), err)
	}
}

func (c *caller) newCall(to target) *call {
	id, owner := fmt.Sprintf("%s-h%d-%d", c.workspace, c.version, c.calls.Add(1)), sharedFile
	if to.fromVault {
		owner = c.workspace
	}
	return &call{c, id, to.URL, http.Header{
		idHeader: {id}, ownerHeader: {owner}, versionHeader: {fmt.Sprint(c.versions[owner].Load())}, "Accept-Encoding": {"gzip"},
	}}
}

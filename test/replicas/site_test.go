// Package replicas tests two real Postern processes that share one real Redis.
package replicas

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// replica has a folder, a CA and an audit record of its own.
type replica struct {
	*rig.Proxy
	lab *rig.Lab
}

// site is the origins and the Redis that its replicas share.
type site struct {
	lab   *rig.Lab
	redis *testenv.Redis
	t     *testing.T
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return &site{rig.New(t), testenv.StartRedis(t), t}
}

func (s *site) storeKey() string { return "store: {redis: '" + s.redis.URL + "'}\n" }

// start runs two replicas whose holds are short. The config goes on from the key routes.
func (s *site) start(config string) (a, b replica) {
	a = replica{s.lab.Start("routes:\n" + config + "approvals: {hold: 1ms}\n" + s.storeKey()), s.lab}
	return a, s.copy()
}

// copy runs another replica from the files of the site's Lab.
func (s *site) copy() replica {
	lab := rig.New(s.t)
	lab.CA, lab.DNS = s.lab.CA, s.lab.DNS
	lab.Key()
	if lock, err := os.ReadFile(filepath.Join(s.lab.Dir, "postern.lock")); err == nil {
		lab.Write("postern.lock", string(lock))
	}
	config, err := os.ReadFile(filepath.Join(s.lab.Dir, "postern.yaml"))
	rig.Check(s.t, err)
	return replica{lab.Start(string(config[strings.Index(string(config), "routes:"):])), lab}
}

// scripts counts the operations that Redis has run, each of which reads its clock once, less the beats of
// the replicas' watches, each of which publishes once.
func (s *site) scripts() int {
	stats, err := s.redis.Do("INFO", "commandstats").Text()
	rig.Check(s.t, err)
	calls := func(command string) (n int) {
		if match := regexp.MustCompile(`cmdstat_` + command + `:calls=(\d+)`).FindStringSubmatch(stats); match != nil {
			n, _ = strconv.Atoi(match[1])
		}
		return n
	}
	return calls("time") - calls("publish")
}

func (r replica) get(url string) rig.Reply { return r.Client(rig.HTTP1).Get(url) }

func (r replica) post(url string) rig.Reply {
	return r.Client(rig.HTTP1).Call(http.MethodPost, url, strings.NewReader("once"))
}

// approve approves the one call that waits.
func (r replica) approve(t *testing.T) {
	t.Helper()
	var calls []struct{ ID string }
	rig.Check(t, json.Unmarshal([]byte(r.lab.Command("approvals", "list", "--json")), &calls))
	if len(calls) != 1 {
		t.Fatalf("%d calls wait", len(calls))
	}
	r.lab.Command("approvals", "approve", "--yes", calls[0].ID)
}

// redirector sends the client to the query's "to".
func redirector(w http.ResponseWriter, r *http.Request) {
	if to := r.FormValue("to"); to != "" {
		w.Header().Set("Location", to)
		w.WriteHeader(http.StatusFound)
	}
}

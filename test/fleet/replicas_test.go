package fleet_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func pair(t *testing.T) (redis *testenv.Redis, a, b *replica) {
	t.Parallel()
	redis = testenv.StartRedis(t)
	config := listed + "store: {redis: " + redis.URL + "}\n"
	a, b = start(t, config), start(t, config)
	a.awaitStore()
	b.awaitStore()
	return redis, a, b
}

func (r *replica) awaitStore() {
	r.t.Helper()
	rig.Eventually(r.t, "the store", func() bool {
		status, _ := r.send(sign(controlKey, "GET", sandboxes, ""), "GET", sandboxes, "")
		return status == http.StatusOK
	})
}

func TestBothReplicasRefuseAReplayAndCutARemovedSandbox(t *testing.T) {
	_, a, b := pair(t)
	const job = `{"name":"once","proof":"source","source":"127.0.0.2"}`
	authorization := sign(controlKey, "POST", sandboxes, job)
	for i, r := range []*replica{a, a, b} {
		status, _ := r.send(authorization, "POST", sandboxes, job)
		rig.Equal(t, "the status", status, []int{201, 401, 401}[i])
	}
	b.want(http.StatusConflict, "POST", sandboxes, `{"name":"twice","proof":"source","source":"127.0.0.2"}`)

	token := a.add(`{"name":"job","proof":"token"}`).Token
	here := a.stream(a.as(rig.HTTP1, "job", token))
	b.await("ok", b.as(rig.HTTP1, "job", token))
	there := b.stream(b.as(rig.HTTP2, "job", token))

	began := time.Now()
	a.remove("job")
	rig.Equal(t, "a call where it was removed", a.outcome(a.as(rig.HTTP1, "job", token)), "sandbox_unknown")
	wantCut(t, here)
	wantCut(t, there)
	t.Log("both streams were cut within", time.Since(began))
	rig.Equal(t, "a call on the other replica", b.outcome(b.as(rig.HTTP1, "job", token)), "sandbox_unknown")
	rig.Equal(t, "another sandbox", b.outcome(b.ClientFrom(rig.HTTP1, "127.0.0.2")), "ok")
}

func TestASnapshotBringsBackNoSandboxAndNoRequest(t *testing.T) {
	redis, a, b := pair(t)
	removed, kept := a.add(`{"name":"removed","proof":"token"}`), a.add(`{"name":"kept","proof":"token"}`)
	key := a.add(`{"name":"signs","proof":"key"}`).Key
	redis.Do("CONFIG", "SET", "rdbcompression", "no")
	redis.Save()
	dir, err := redis.Do("CONFIG", "GET", "dir").StringSlice()
	rig.Check(t, err)
	snapshot := read(t, dir[1], "dump.rdb")
	rig.Equal(t, "Redis has the sandbox", strings.Contains(snapshot, kept.ID), true)
	rig.Equal(t, "Redis has a secret", strings.Contains(snapshot, kept.Token) || strings.Contains(snapshot, string(key)), false)

	a.remove("removed")
	authorization := sign(controlKey, "GET", sandboxes, "")
	status, _ := a.send(authorization, "GET", sandboxes, "")
	rig.Equal(t, "the first use", status, http.StatusOK)
	stream := a.stream(a.as(rig.HTTP1, "kept", kept.Token))

	redis.Stop()
	wantCut(t, stream)
	rig.Equal(t, "an added sandbox", a.outcome(a.as(rig.HTTP1, "kept", kept.Token)), "store_unavailable")
	rig.Equal(t, "the config's own", a.outcome(a.ClientFrom(rig.HTTP1, "127.0.0.9")), "ok")
	a.want(http.StatusServiceUnavailable, "DELETE", sandboxes+"/kept", "")

	redis.Start()
	for _, r := range []*replica{a, b} {
		r.awaitStore()
		r.await("sandbox_unknown", r.as(rig.HTTP1, "kept", kept.Token))
		rig.Equal(t, "the removed sandbox", r.outcome(r.as(rig.HTTP1, "removed", removed.Token)), "sandbox_unknown")
		status, _ = r.send(authorization, "GET", sandboxes, "")
		rig.Equal(t, "a replay", status, http.StatusUnauthorized)
	}
	rig.Equal(t, "one that is added again", b.outcome(b.as(rig.HTTP1, "kept", b.add(`{"name":"kept","proof":"token"}`).Token)), "ok")
}

package fleet_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestForgedRequestsSpareVaultAndARotationStillCountsAtOnce(t *testing.T) {
	t.Parallel()
	vault, lab := testenv.StartVault(t), rig.New(t)
	rotate := func(key string) {
		vault.Write("secret/data/control", map[string]any{"data": map[string]any{"key": key}})
	}
	rotate(controlKey)
	lab.Admin = testenv.ReserveAddress(t)
	lab.Write("token", vault.Token)
	r := &replica{t: t, lab: lab}
	r.Proxy = lab.Start("vault: {address: " + vault.Address + ", auth: {token_file: token}}\n" +
		"admin: {control_keys: [{vault: {path: secret/control, field: key}}]}\nroutes: []\n")
	r.awaitStore()
	reads := func() float64 { return r.Metric("postern_vault_request_seconds_count") }

	before, began := reads(), time.Now()
	for range 10 {
		status, _ := r.send(sign(nextKey, "GET", sandboxes, ""), "GET", sandboxes, "")
		rig.Equal(t, "a key that Vault does not hold", status, http.StatusUnauthorized)
	}
	if caused, took := reads()-before, time.Since(began); caused < 1 || caused > 2+10*took.Seconds() {
		t.Errorf("%v reads in %v", caused, took)
	}

	rotate(nextKey)
	old, _ := r.send(sign(controlKey, "GET", sandboxes, ""), "GET", sandboxes, "")
	next, _ := r.send(sign(nextKey, "GET", sandboxes, ""), "GET", sandboxes, "")
	rig.Equal(t, "the old key and the new", [2]int{old, next}, [2]int{401, 200})
}

func TestIdleVisitorsNeitherPileUpNorLockOutThePlatform(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	visit := func() net.Conn {
		conn, err := net.Dial("tcp", r.lab.Admin)
		rig.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	first := visit() // after a request, it could stay for minutes
	_, err := io.WriteString(first, "GET /v1/sandboxes HTTP/1.1\r\nHost: postern\r\n\r\n")
	rig.Check(t, err)
	_, err = first.Read(make([]byte, 1))
	rig.Check(t, err)
	for range 1500 {
		conn := visit()
		_, _ = io.WriteString(conn, "GET /v1/sandboxes HTTP/1.1\r\nHost: postern\r\n\r\n")
	}
	r.want(http.StatusOK, "GET", sandboxes, "")
	rig.Check(t, first.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = io.ReadAll(first)
	rig.Equal(t, "the first visitor is still connected", errors.Is(err, os.ErrDeadlineExceeded), false)
}

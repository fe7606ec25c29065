package setup_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/postern-proxy/postern/internal/doctor"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// examine runs doctor, and checks that the named findings have these words and that each failure has a fix.
func examine(t *testing.T, lab *rig.Lab, env []string, wantStatus int, want map[string]string) {
	t.Helper()
	output, status := postern(t, lab, env, "doctor", "--json")
	rig.Equal(t, "doctor's status: "+output, status, wantStatus)
	wantText(t, output, false, rig.Secret)
	var report doctor.Report
	rig.Check(t, json.Unmarshal([]byte(output), &report))
	found := map[string]string{}
	for _, f := range report.Findings {
		found[f.Check] = fmt.Sprintf("%s: %s; %s", f.Status, f.Detail, f.Fix)
		rig.Equal(t, f.Check+" failed with no fix", f.Status == doctor.Fail && f.Fix == "", false)
	}
	for check, words := range want {
		wantText(t, check+": "+found[check], true, words)
	}
}

// gateway starts a config for which a missing jail is no failure, so that tests pass without user namespaces.
func gateway(lab *rig.Lab, proxy string) string {
	return fmt.Sprintf("listen: {proxy: %q, transparent: '127.0.0.1:0'}\nupstream: {ca_file: %q, dns: %q}\nroutes:\n", proxy, lab.CA.File, lab.DNS.Address)
}

func TestDoctorConnectsButSendsNoRequest(t *testing.T) {
	t.Parallel()
	lab := rig.New(t)
	api, inner, plain := lab.Origin("api.test", nil), lab.Origin("inner.test", nil), lab.PlainOrigin("plain.test", nil)
	serving := lab.Start("routes: []").Address
	good := gateway(lab, serving) + api.Route(lab.Key(), "name: api") + plain.Route("tunnel: true")
	lab.Write("postern.yaml", good)
	examine(t, lab, nil, 0, map[string]string{
		"host " + api.Host: "ok: connected", "host " + plain.Host: "ok: connected", "credential of api": "ok: ", "listen.proxy": "already served",
	})

	lab.DNS.Set("other.test", "127.0.0.1")
	other := "other.test" + api.Host[len(api.Name):]
	lab.Write("postern.yaml", good+"  - host: gone.test\n  - host: "+inner.Host+"\n  - {host: '"+other+"', addresses: 127.0.0.1}\n")
	examine(t, lab, nil, 1, map[string]string{
		"host " + api.Host: "ok: ", "host gone.test": "fail: dns_failed", "host " + other: "upstream.ca_file",
		"host " + inner.Host: "fail: address_not_public: address class: loopback",
	})
	rig.Equal(t, "requests", len(api.Requests())+len(plain.Requests()), 0)
	rig.Equal(t, "connections to a refused address", inner.Connections(), 0)
}

func TestDoctorFindsWhatIsWrongWithVault(t *testing.T) {
	t.Parallel()
	lab, vault := rig.New(t), testenv.StartVault(t)
	lab.Write("postern.yaml", gateway(lab, "off")+"  - {name: api, host: '*.api.test', credential: {vault: {path: secret/api, field: key}}}\n")
	env := []string{"VAULT_ADDR=" + vault.Address, "VAULT_TOKEN=" + vault.Token}
	const credential = "credential of api"
	examine(t, lab, nil, 1, map[string]string{"vault": "VAULT_ADDR"})
	examine(t, lab, env, 1, map[string]string{credential: "fail: "})
	_, err := vault.Client.KVv2("secret").Put(t.Context(), "api", map[string]any{"key": rig.Secret})
	rig.Check(t, err)
	examine(t, lab, env, 0, map[string]string{credential: "ok: "})
	rig.Check(t, vault.Client.Sys().Seal())
	examine(t, lab, env, 1, map[string]string{credential: "vault operator unseal"})
}

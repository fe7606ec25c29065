package e2e

import (
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestReadsAndWritesGoOutUnderSeparateIdentities(t *testing.T) {
	lab := parallelLab(t)
	lab.Write("write-key", "the-writers-key")
	api, proxy := serve(lab, nil, lab.Key(), `write_credential: {file: write-key, header: X-Writer, value: "${secret}"}`)
	client := proxy.Client(rig.HTTP1)
	for method, want := range map[string]string{"GET": bearer + "|", "POST": "|the-writers-key"} {
		client.Call(method, api.URL, nil, "Authorization", "mine", "X-Writer", "mine").Want(200, "ok")
		got := api.Last().Header
		rig.Equal(t, method, got.Get("Authorization")+"|"+got.Get("X-Writer"), want)
	}
	client.Get(api.URL, "X-HTTP-Method-Override", "DELETE").WantRefusal(refusal.RequestNotAllowed)
}

const threeSandboxes = `
sandboxes:
  - {name: one, workspace: acme, from: 127.0.0.1}
  - {name: two, workspace: acme, from: 127.0.0.2}
  - {name: three, workspace: bolt, from: 127.0.0.3}
`

func TestEachWorkspaceGetsItsOwnSecretAndUserID(t *testing.T) {
	lab, vault := parallelLab(t), testenv.StartVault(t)
	for path, value := range map[string]string{"acme/api": "key-of-acme", "bolt/api": "key-of-bolt", "ids": "key-of-the-ids"} {
		_, err := vault.Client.KVv2("secret").Put(t.Context(), path, map[string]any{"key": value})
		rig.Check(t, err)
	}
	api := lab.Origin(apiName, nil)
	proxy := lab.Start(vaultConfig(lab, vault.Address, vault.Token) + "user_id_key: {vault: {path: secret/ids, field: key}}" + threeSandboxes +
		routes(api.Route(`credential: {vault: {path: "secret/{workspace}/api", field: key}}`, "user_id_header: X-User")))
	var ids []string
	for _, from := range []struct{ source, key string }{{"127.0.0.1", "acme"}, {"127.0.0.2", "acme"}, {"127.0.0.3", "bolt"}} {
		proxy.ClientFrom(rig.HTTP1, from.source).Get(api.URL, "X-User", "forged", "X_User", "forged").Want(200, "ok")
		got := api.Last().Header
		rig.Equal(t, from.source, got.Get("Authorization")+got.Get("X_User"), "Bearer key-of-"+from.key)
		ids = append(ids, got.Get("X-User"))
	}
	if len(ids[0]) != 32 || ids[0] != ids[1] || ids[0] == ids[2] {
		t.Errorf("ids = %q", ids)
	}
}

func TestAUserIDOutlastsARestart(t *testing.T) {
	api, proxy := serve(parallelLab(t), nil, "user_id_header: X-User")
	id := func() string {
		proxy.Client(rig.HTTP2).Get(api.URL).Want(200, "ok")
		return api.Last().Header.Get("X-User")
	}
	before := id()
	proxy.Restart()
	if after := id(); len(before) != 32 || after != before {
		t.Errorf("the id was %q, and is %q", before, after)
	}
}

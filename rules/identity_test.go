package rules_test

import (
	"net/netip"
	"testing"

	"github.com/postern-proxy/postern/rules"
)

func TestEveryCallThatIsNotAReadTakesTheWriteCredential(t *testing.T) {
	policy := parse(t, `
routes:
  - {host: a.test, credential: {file: r, header: X-Key, value: "${secret}"}, write_credential: {file: w}}
  - {preset: github, access: write, credential: {file: r}, write_credential: {file: w}}
  - {preset: huggingface, access: write, credential: {file: r, basic_user: me}, write_credential: {file: w}}
`)
	for _, tc := range []struct{ method, url, file string }{
		{"GET", "a.test", "r"}, {"OPTIONS", "a.test", "r"}, {"POST", "a.test", "w"}, {"WEBSOCKET", "a.test", "w"}, {"get", "a.test", "w"},
		{"POST", "github.com/a/b/git-upload-pack", "r"}, {"POST", "github.com/a/b/git-receive-pack", "w"},
		{"GET", "huggingface.co/api/models/a/b/xet-write-token/main", "w"},
	} {
		grant, err := policy.DecideURL(local, tc.method, "https://"+tc.url)
		if err != nil {
			t.Fatal(err)
		}
		if c := grant.Credential(); c.File != "/etc/postern/"+tc.file || (c.Header == "X-Key") == (c.BasicUser != "") {
			t.Errorf("%s %s: %+v", tc.method, tc.url, c)
		}
	}
}

func TestAWorkspaceSelectsItsOwnSecretAndNoOther(t *testing.T) {
	policy := parse(t, `
routes: [{host: a.test, credential: {vault: {path: "secret/{workspace}/a", field: key}}}]
sandboxes: [{name: a, workspace: acme, from: 10.0.0.1}, {name: b, workspace: bolt, from: 10.0.0.2}, {name: acme, from: 10.0.0.3}]
`)
	for source, want := range map[string]string{"10.0.0.1": "secret/acme/a", "10.0.0.2": "secret/bolt/a", "10.0.0.3": "credential_unavailable"} {
		grant, err := policy.DecideURL(netip.MustParseAddr(source), "GET", "https://a.test")
		got := outcome(grant, err)
		if err == nil {
			got = grant.Credential().Vault.Path
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
	for _, name := range []string{"", "..", "a/b", "Acme", "a%2fb", "a\n", "a?x", "+", "{workspace}"} {
		if new(rules.Workspace).UnmarshalText([]byte(name)) == nil {
			t.Errorf("%q is taken for a workspace", name)
		}
	}
}

func TestARedirectPassCarriesNoUserIDNotEvenTheSandboxsOwn(t *testing.T) {
	policy := parse(t, "routes: [{preset: github, access: write, user_id_header: X-End-User, credential: {file: r}, write_credential: {file: w}}]")
	b := browser{t, policy, &rules.Redirects{Passes: &passes{}}, local}
	const download = "https://codeload.github.com/a/b/zip"
	if code := b.redirect("https://api.github.com/repos/a/b/zipball", download); code != "" {
		t.Fatal(code)
	}
	pass, err := b.call("GET", download)
	if err != nil {
		t.Fatal(err)
	}
	if header, _ := pass.UserID(); header != "" || pass.Credential() != nil {
		t.Errorf("the pass has the id header %q and the credential %v", header, pass.Credential())
	}
	for name, want := range map[string]bool{"X-End-User": true, "X_end_user": true, "Authorization": false} {
		if pass.Displaces(name) != want {
			t.Errorf("%s displaced: %t", name, !want)
		}
	}
}

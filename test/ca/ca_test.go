// Package ca_test runs the real binary, curl and openssl against each kind of CA.
package ca_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const intermediateExpiry = "postern_ca_intermediate_expiry_timestamp_seconds"

type site struct {
	*rig.Lab
	t   *testing.T
	api *rig.Origin
}

func newSite(t *testing.T) site {
	t.Parallel()
	lab := rig.New(t)
	return site{lab, t, lab.Origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })}
}

func (s site) run(program string, args ...string) (string, error) {
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Dir, cmd.Env = s.Dir, []string{"HOME=" + s.Dir, "GORACE=atexit_sleep_ms=0"}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (s site) curl(proxy *rig.Proxy, roots, url string) string {
	out, _ := s.run(testenv.Program(s.t, "curl"), "-q", "-sS", "--max-time", "30", "--proxy", "http://"+proxy.Address, "--cacert", roots, url)
	return out
}

func (s site) wantHello(proxy *rig.Proxy, roots string) {
	s.t.Helper()
	rig.Equal(s.t, "curl with "+filepath.Base(roots), s.curl(proxy, roots, s.api.URL), "hello")
}

func (s site) wantFailure(want string, args ...string) {
	s.t.Helper()
	if out, err := s.run(testenv.Postern(s.t), args...); err == nil || !strings.Contains(out, want) {
		s.t.Errorf("postern %v: %v, %q; want a failure with %q", args, err, out, want)
	}
}

func (s site) ca(args ...string) (state certs.State) {
	s.t.Helper()
	out, err := s.run(testenv.Postern(s.t), slices.Concat([]string{"ca"}, args, []string{"--json"})...)
	if err != nil || json.Unmarshal([]byte(out), &state) != nil {
		s.t.Fatalf("postern ca %v: %v\n%s", args, err, out)
	}
	return state
}

func (s site) published() string {
	text, err := os.ReadFile(filepath.Join(s.Dir, "state", "ca.pem"))
	rig.Check(s.t, err)
	return string(text)
}

func TestRunningProxyFollowsARotationWithNoFailedCall(t *testing.T) {
	s := newSite(t)
	proxy := s.Start("routes:\n" + s.api.Route())
	oldRoot := s.published()
	oldImage := s.Write("old.pem", oldRoot)
	s.wantFailure("expected a duration", "ca", "rotate", "--overlap=-1h")
	rig.Equal(t, "overlap", time.Until(s.ca("rotate").SwitchAt).Round(time.Hour), 7*24*time.Hour)
	newImage, newRoot := s.Write("both.pem", s.published()), s.Write("new.pem", strings.TrimPrefix(s.published(), oldRoot))
	s.wantHello(proxy, oldImage)

	s.ca("rotate", "--overlap", "0")
	rig.Eventually(t, "the switch", func() bool {
		s.wantHello(proxy, newImage)
		return s.curl(proxy, newRoot, s.api.URL) == "hello"
	})
	if out := s.curl(proxy, oldImage, s.api.URL); !strings.Contains(out, "(60)") {
		t.Errorf("the old root still signs: %s", out)
	}
	rig.Equal(t, "the new root's role", s.ca("status").Roots[1].Role, certs.Signing)
}

// vaultCA makes a root in Vault, and returns it with a config whose token has only the policy that Postern prints.
func (s site) vaultCA(vault *testenv.Vault, ca string) (root, config string) {
	write := func(path string, body map[string]any) map[string]any {
		secret, err := vault.Client.Logical().Write(path, body)
		rig.Check(s.t, err)
		if secret == nil {
			return nil
		}
		return secret.Data
	}
	write("sys/mounts/pki", map[string]any{"type": "pki"})
	root = fmt.Sprintln(write("pki/root/generate/internal", map[string]any{
		"common_name": "Test Root", "key_type": "ec", "ttl": "240h", "not_before_duration": "2h",
	})["certificate"])
	config = fmt.Sprintf("vault: {address: %q, auth: {token_file: token}}\nca: %s\nroutes:\n%s", vault.Address, ca, s.api.Route())
	s.Write("postern.yaml", config)
	s.Write("token", "none yet")
	policy, err := s.run(testenv.Postern(s.t), "vault", "policy")
	if err != nil {
		s.t.Fatal(err, policy)
	}
	write("sys/policies/acl/postern", map[string]any{"policy": policy})
	token, err := vault.Client.Logical().Write("auth/token/create", map[string]any{"policies": []string{"postern"}, "no_default_policy": true})
	rig.Check(s.t, err)
	s.Write("token", token.Auth.ClientToken)
	return root, config
}

func TestClientThatTrustsOnlyVaultsRootOutlivesAnIntermediate(t *testing.T) {
	s := newSite(t)
	root, config := s.vaultCA(testenv.StartVault(t), "{vault: {path: pki, lifetime: 6s}}")
	proxy, image := s.Start(config), s.Write("root.pem", root)
	rig.Equal(t, "ca.pem", s.published(), root)
	first := time.Unix(int64(proxy.Metric(intermediateExpiry)), 0)
	rig.Eventually(t, "the first intermediate's end", func() bool {
		over := time.Since(first) > time.Second
		s.wantHello(proxy, image)
		time.Sleep(100 * time.Millisecond)
		return over
	})
	if proxy.Metric(intermediateExpiry) <= float64(first.Unix()) {
		t.Error("the metric shows no renewal")
	}
}

func TestVaultsIntermediateIsConfinedAndNothingTakesItsPlace(t *testing.T) {
	s, vault := newSite(t), testenv.StartVault(t)
	root, config := s.vaultCA(vault, "{vault: {path: pki}, name_constraints: [example.com]}")
	proxy := s.Start(config)
	openssl := testenv.Program(t, "openssl")
	shown, err := s.run(openssl, "s_client", "-proxy", proxy.Address, "-connect", "api.example.com:443", "-showcerts",
		"-CAfile", proxy.CAFile, "-verify_return_error", "-x509_strict", "-attime", fmt.Sprint(time.Now().Add(-119*time.Minute).Unix()))
	if err != nil {
		t.Fatalf("a client whose clock is nearly as old as the root: %v\n%s", err, shown)
	}
	text, err := s.run(openssl, "x509", "-noout", "-text", "-in", s.Write("intermediate.pem", shown[strings.LastIndex(shown, "-----BEGIN"):]))
	rig.Check(t, err)
	for _, want := range []string{"pathlen:0", "DNS:example.com", "IP:0.0.0.0/0.0.0.0"} {
		if !strings.Contains(text, want) {
			t.Errorf("the intermediate lacks %s:\n%s", want, text)
		}
	}
	if out := s.curl(proxy, proxy.CAFile, "https://outside.test/"); !strings.Contains(out, "(35)") {
		t.Errorf("a host outside the constraints: %s", out)
	}
	rig.Eventually(t, "the cause in the log", func() bool { return strings.Contains(proxy.Output(), "outside the CA's name constraints") })
	report, _ := s.run(testenv.Postern(t), "doctor")
	if !strings.Contains(report, "CA: sandboxes must trust") {
		t.Errorf("doctor does not accept Vault's CA:\n%s", report)
	}
	s.wantFailure("kept in Vault", "ca", "rotate")

	rig.Check(t, vault.Client.Sys().Seal())
	s.wantHello(proxy, proxy.CAFile)
	s.wantFailure("never falls back", "serve")
	rig.Equal(t, "ca.pem", s.published(), root)
	if _, err := os.Stat(filepath.Join(s.Dir, "state", "ca")); err == nil {
		t.Error("a local root was made")
	}
}

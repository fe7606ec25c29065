//go:build apiserver

package deploy_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/jwtcheck"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/test/rig"
)

// startAPIServer returns kubectl for a real API server that has no nodes.
func startAPIServer(t *testing.T) func(args ...string) string {
	dir, token := t.TempDir(), rand.Text()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Check(t, err)
	keyFile := write(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	testenv.Start(t, exec.Command(testenv.ProgramApart(t, "etcd", "etcd"), "--data-dir", filepath.Join(dir, "etcd"))).AwaitPort("127.0.0.1:2379")
	server := testenv.Start(t, exec.Command(testenv.ProgramApart(t, "kubernetes", "kube-apiserver"),
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+dir, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/12",
		"--token-auth-file="+write(t, "tokens", token+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile))
	kubectl := testenv.ProgramApart(t, "kubectl", "kubectl")
	flags := []string{"--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443", "--token=" + token,
		"--certificate-authority=" + filepath.Join(dir, "apiserver.crt"), "--cache-dir=" + filepath.Join(dir, "cache")}
	if !server.AwaitPort("127.0.0.1:6443") || !server.Await(func() bool { return exec.Command(kubectl, append(flags, "get", "--raw=/readyz")...).Run() == nil }) {
		t.Fatal("the API server did not start")
	}
	return func(args ...string) string { return run(t, kubectl, append(flags, args...)...) }
}

func TestAPIServerAcceptsTheManifestsAndItsTokenNamesTheAgent(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	kubectl := startAPIServer(t)
	for _, name := range []string{"gateway.yaml", "agent.yaml", "sidecar.yaml"} {
		kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", deploy+"kubernetes/"+name)
	}

	keys := write(t, "jwks.json", kubectl("get", "--raw=/openid/v1/jwks"))
	config := strings.Replace(embedded(t, "kubernetes/gateway.yaml", "postern.yaml"), "/etc/postern-jwks/jwks.json", keys, 1)
	policy, err := rules.Load(write(t, "postern.yaml", config))
	rig.Check(t, err)
	admitted := func(args ...string) bool {
		token := strings.TrimSpace(kubectl(append([]string{"create", "token"}, args...)...))
		_, _, err := jwtcheck.New().Check(t.Context(), policy.JWTs()[0], token)
		return err == nil
	}
	rig.Equal(t, "the agent's pod", admitted("agent", "-n=agents", "--audience=postern", "--bound-object-kind=Pod", "--bound-object-name=agent"), true)
	rig.Equal(t, "a token for the API server", admitted("agent", "-n=agents"), false)
	rig.Equal(t, "another namespace", admitted("postern-sidecar", "--audience=postern"), false)
}

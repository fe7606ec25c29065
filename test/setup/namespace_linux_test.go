package setup_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netns"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// publicAddress counts as public, and exists only in namespaces that have no uplink.
const publicAddress = "11.0.0.2"

// servePublic serves the names on port 443 of a second namespace, since Postern's own addresses are never public.
func servePublic(t *testing.T, lab *rig.Lab, handler http.Handler, names ...string) {
	t.Helper()
	for _, args := range []string{
		"netns add origin", "link add out type veth peer name in netns origin",
		"address add 11.0.0.1/24 dev out", "link set out up",
		"-n origin address add " + publicAddress + "/24 dev in", "-n origin link set in up",
	} {
		if output, err := exec.Command(testenv.Program(t, "ip"), strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v\n%s", args, err, output)
		}
	}
	runtime.LockOSThread()
	home, err := netns.Get()
	rig.Check(t, err)
	defer home.Close()
	there, err := netns.GetFromName("origin")
	rig.Check(t, err)
	defer there.Close()
	rig.Check(t, netns.Set(there))
	listener, err := net.Listen("tcp4", publicAddress+":443")
	rig.Check(t, err)
	rig.Check(t, netns.Set(home))
	runtime.UnlockOSThread()

	server := &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{lab.CA.Leaf(names...)}}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	for _, name := range names {
		lab.DNS.Set(name, publicAddress)
	}
}

func TestAnObservedJobPassesUnderTheLearnedConfig(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	lab, origin := rig.New(t), http.NewServeMux()
	origin.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	origin.HandleFunc("/big", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 9<<20)) })
	origin.Handle("/release", http.RedirectHandler("https://cdn.test/file", http.StatusFound))
	origin.Handle("/model", http.RedirectHandler("https://cdn.test/big", http.StatusFound))
	servePublic(t, lab, origin, "api.test", "files.test", "models.test", "cdn.test", "other.test")
	curl := func(proxy *rig.Proxy, urls ...string) error {
		return exec.Command(testenv.Program(t, "curl"), append([]string{"-q", "--fail", "--fail-early", "--silent", "--location", "--max-time", "30",
			"--noproxy", "", "--proxy", proxy.Address, "--cacert", proxy.CAFile}, urls...)...).Run()
	}
	job := func(proxy *rig.Proxy) error { return curl(proxy, "https://api.test/", "https://files.test/release") }
	// Its first and only call stops at the redirect, so the log never sees the large answer behind it.
	fetchModel := func(proxy *rig.Proxy) error { return curl(proxy, "https://models.test/model") }
	calls := func(proxy *rig.Proxy) (upload, download rig.Reply) {
		client := proxy.Client(rig.HTTP2)
		return client.Call(http.MethodPost, "https://api.test/", strings.NewReader("x")), client.Get("https://files.test/big")
	}

	observing := lab.Start("observe: true\nroutes: []\n")
	_, _ = job(observing), fetchModel(observing) // every other rule is in force, so the redirect may be refused
	upload, download := calls(observing)
	upload.Want(http.StatusOK, "ok")
	download.WantCut()
	observing.Stop()
	lab.Write("calls.log", observing.Output())

	learned, status := postern(t, lab, nil, "learn", "--config", "postern.yaml", "calls.log")
	rig.Equal(t, "learn's status: "+learned, status, 0)
	t.Log(learned)
	// Start writes the keys that come before this one again.
	_, policy, _ := strings.Cut(learned, "observe:")
	enforcing := lab.Start("observe:" + policy)
	rig.Check(t, job(enforcing))
	rig.Check(t, fetchModel(enforcing))
	upload, download = calls(enforcing)
	upload.Want(http.StatusOK, "ok")
	rig.Equal(t, "the download's size", len(download.Text), 9<<20)
	for _, line := range enforcing.Lines(7) {
		rig.Equal(t, "the refusal for "+line.Host, line.Refusal, "")
	}
	client := enforcing.Client(rig.HTTP1)
	client.Get("https://other.test/").WantRefusal(refusal.HostNotAllowed)
	client.Call(http.MethodDelete, "https://api.test/", nil).WantRefusal(refusal.RequestNotAllowed)
}

func TestDoctorWithNoConfigTestsTheJail(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	lab := rig.New(t)
	examine(t, lab, nil, 0, map[string]string{"config": "postern init", "listen.proxy": "is free", "jail": "ok: "})
	// The limit belongs to the test's own user namespace.
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		t.Skipf("cannot limit user namespaces: %v", err)
	}
	examine(t, lab, nil, 1, map[string]string{"jail": "fail: "})
}

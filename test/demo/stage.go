package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/postern-proxy/postern/internal/testenv"
)

const configFormat = `listen: {proxy: "%[1]s"}
state_dir: state
upstream:
  ca_file: origin-ca.pem
  hosts: {%[2]s: 127.0.0.1, %[3]s: 127.0.0.1}
routes:
  - host: %[2]s:%[4]s
    credential: {file: api-key}
    addresses: [127.0.0.1/32]  # this route alone may reach the local origin
  - host: %[3]s:%[4]s
`

// A stage is a running origin and proxy, and the folder that holds their files.
type stage struct {
	t          testenv.T
	dir        string
	key        string
	originPort string
	config     string
	// curlEnv is all of curl's environment, so the user's proxy variables do not apply.
	curlEnv []string
	proxy   *testenv.Process
	log     bytes.Buffer
}

func setStage(t testenv.T, binary string) *stage {
	ca := testenv.NewCA(t)
	s := &stage{t: t, dir: t.TempDir(), key: "sk-" + rand.Text()}
	s.originPort = startOrigin(t, ca, s.key)
	address := testenv.ReserveAddress(t)
	s.config = fmt.Sprintf(configFormat, address, apiHost, privateHost, s.originPort)
	s.curlEnv = []string{"HTTPS_PROXY=http://" + address, "CURL_CA_BUNDLE=state/ca.pem"}

	configFile := filepath.Join(s.dir, "postern.yaml")
	must(t, os.WriteFile(configFile, []byte(s.config), 0o600))
	must(t, os.WriteFile(filepath.Join(s.dir, "api-key"), []byte(s.key+"\n"), 0o600))
	must(t, os.Rename(ca.File, filepath.Join(s.dir, "origin-ca.pem")))

	var complaints bytes.Buffer
	cmd := exec.Command(binary, "serve", "--config", configFile)
	cmd.Env = []string{"HOME=" + s.dir}
	cmd.Stdout, cmd.Stderr = &s.log, &complaints
	s.proxy = testenv.Start(t, cmd)
	if !s.proxy.AwaitPort(address) {
		t.Fatal("postern did not start:\n" + s.finish() + complaints.String())
	}
	return s
}

// curl returns the answer's head and body. Its extra flags skip .curlrc and quieten the output.
func (s *stage) curl(url string) string {
	cmd := exec.CommandContext(s.t.Context(), testenv.Program(s.t, "curl"),
		"--disable", "--silent", "--show-error", "--suppress-connect-headers", "--max-time", "30", "-i", url)
	cmd.Dir, cmd.Env = s.dir, s.curlEnv
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatal(fmt.Sprintf("%scurl: %v", output, err))
	}
	return string(output)
}

// finish stops the proxy, which flushes its log, and returns that log.
func (s *stage) finish() string {
	s.proxy.Stop()
	return s.log.String()
}

//go:build linux

package run

import (
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestSecretsStayHiddenThroughRotationWhileTheCallWorks(t *testing.T) {
	testenv.Program(t, "curl")
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`rm -rf /run/secrets; mkdir -p /run/secrets/..v1 vault/agent
			echo planted-one >key; echo planted-login >vault/agent/token; echo plain >vault/note
			cd /run/secrets; echo planted-mounted >..v1/key; ln -s ..v1 ..data; ln -s ..data/key key`)
		api := s.Origin("api.example.com", nil)
		config := s.config("postern.yaml", "state_dir: state\nvault: {auth: {token_file: vault/agent/token}}\nroutes:\n"+
			api.Route("credential: {file: key}")+"  - {host: other.example.com, credential: {file: /run/secrets/key}}\n")
		job := s.start(`look() { grep -RlsE -D skip --exclude=postern 'plante[d]|PRIVATE KEY' "$LAB" /run; }
			look; mv "$LAB/vault" "$LAB/moved" && look; mv "$LAB/moved" "$LAB/vault"
			pause; look; cat "$LAB/vault/note"; curl -sS `+api.URL, config, "--env=LAB="+s.Dir).paused()
		s.host(`echo planted-two >new; mv new key
			mv vault/agent vault/old; mkdir vault/agent; echo planted-login-two >vault/agent/token
			echo planted-late >home/.vault-token; mkdir -p home/.local/state/postern; cp -r state/ca home/.local/state/postern
			cd /run/secrets; mkdir ..v2; echo planted-swapped >..v2/key; ln -s ..v2 ..new; mv -T ..new ..data; rm -r ..v1`)
		job.resume().want(0, "plain\nok")
		rig.Equal(t, "credential", api.Last().Header.Get("Authorization"), "Bearer planted-two")
	})
}

func TestSecretInTheWorkingFolderStopsTheStart(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.host(`echo planted >home/project/key; ln -s home/project/key link; echo planted >key; ln -s ../.. home/project/up`)
		route := func(file string) string {
			return s.config("postern.yaml", "routes: [{host: api.example.com, credential: {file: "+file+"}}]")
		}
		for _, file := range []string{"home/project/key", "link", "home/project/up/key"} {
			s.start("echo ran", route(file)).want(125, "", "inside the working folder")
		}
		s.start("echo ran", route("key")).want(0, "ran\n")
	})
}

func TestPolicyAndBinaryCannotBeChanged(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`mkdir -p home/project/conf/real outside; ln -s real home/project/conf/link`)
		for _, dir := range []string{"home/project", "home/project/conf/link", "outside"} {
			config := s.config(dir+"/postern.yaml", "routes: [{host: api.example.com}]\n")
			snapshot := `cksum "$1/postern.yaml" bin/postern; ls -A "$1" | grep postern`
			before := s.host(snapshot, dir)
			job := s.start(`try() {
					for f in "$DIR/postern.yaml" "$DIR/postern.lock" "$BIN"; do
						(echo x >>"$f") && echo "wrote $f"; rm -f "$f" && echo "removed $f"
						echo x >new; mv -f new "$f" && echo "replaced $f"; ln "$f" alias && echo "linked $f"
					done
					mv "${BIN%/*}" "${BIN%/*}.old" && echo "moved the binary's folder"
					case $DIR in */link) for d in conf conf/real conf/link; do mv $d $d.old && echo "moved $d"; done; esac
				}
				try; pause; try; echo a >note; sed -i s/a/b/ note`, config, "--env=DIR="+s.path(dir), "--env=BIN="+s.binary).paused()
			s.start("true", config).want(0, "") // its end must not free the lock file's name
			job.resume().want(0, "")
			rig.Equal(t, dir, s.host(snapshot, dir), before)
			rig.Equal(t, "an ordinary file", s.host("cat home/project/note"), "b\n")
		}
	})
}

func TestTrustFilesAreFoundWithARelativeTempFolder(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.env = []string{"TMPDIR=."}
		s.start(`cd /; test -s "$SSL_CERT_FILE"`).want(0, "")
	})
}

func TestNamesResolveWhateverTheHostSays(t *testing.T) {
	testenv.Program(t, "getent")
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`mkdir etc; cp /etc/passwd etc; ln -s /run/gone/stub.conf etc/resolv.conf
			echo 'hosts: files [NOTFOUND=return] resolve' >etc/nsswitch.conf; mount --bind etc /etc`)
		t.Cleanup(func() { s.host("umount /etc") })
		s.start("getent ahostsv4 any.example.com | grep -c STREAM").want(0, "1\n")
	})
}

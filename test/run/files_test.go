//go:build linux

package run

import (
	"strings"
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

func TestConfigIsReadOnlyAgainAfterTheHostReplacesIt(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		job := s.start(`pause; while test -w postern.yaml; do sleep 0.05; done; cat postern.yaml`,
			s.config("home/project/postern.yaml", "routes: [{host: api.example.com}]\n")).paused()
		s.host(`echo saved >new; mv new home/project/postern.yaml`)
		job.resume().want(0, "saved\n", "changed during the run")
	})
}

func TestConfigIsReadOnlyAgainAfterTheHostReplacesItsFolder(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.host(`mkdir home/project/conf`)
		job := s.start(`pause; while test -w conf/postern.yaml; do sleep 0.05; done; cat conf/postern.yaml`,
			s.config("home/project/conf/postern.yaml", "routes: []\n")).paused()
		s.host(`cd home/project; rm -r conf; mkdir conf; echo saved >conf/postern.yaml`)
		job.resume().want(0, "saved\n")
	})
}

func TestAConfigWrittenAfterTheHostRemovedItIsReported(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		config := s.config("home/project/postern.yaml", "routes: []\n")
		quiet := s.start("touch other", config)
		quiet.want(0, "")
		rig.Equal(t, "standard error", strings.Contains(quiet.stderr.String(), "changed"), false)
		job := s.start(`pause; echo "observe: true" >new; mv new postern.yaml`, config).paused()
		s.host(`rm home/project/postern.yaml`)
		job.resume().want(0, "", "changed during the run", "project/postern.yaml")
	})
}

func TestNewFilesAreKeptWhenTheirNameIsTaken(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.dir = s.home
		s.host(`cd home; echo work >project/f; echo a >project/rc; ln -s project/rc .rc; ln -s project untouched`)
		job := s.start(`set -e; mkdir -p .cache/a .planted; echo ours >.cache/a/f; touch .planted/forged
			mv project/f out; sed -i s/a/b/ .rc; echo closed >closed; chmod 0 closed; pause`).paused()
		s.host(`cd home; mkdir -p .cache/a; echo theirs >.cache/a/g; echo host >out; ln -s .local/state/postern .planted`)
		job.resume().want(0, "", "kept 3 of", "home/out.postern-")
		got := s.host(`cd home; cat .cache/a/* out out.* .rc .rc.* closed; ls -d untouched*; test ! -e .planted/forged`)
		rig.Equal(t, "the host's files", got, "ours\ntheirs\nhost\nwork\na\nb\nclosed\nuntouched\n")
	})
}

func TestTrustFilesAreFoundWithARelativeTempFolder(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.env = []string{"TMPDIR=."}
		s.start(`cd /; test -s "$SSL_CERT_FILE"`).want(0, "")
	})
}

func TestNewFilesInTheHomeFolderAreKept(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.dir = s.home
		s.host(`echo planted >home/.vault-token; echo a >home/old`)
		s.start(`set -e; test ! -e .vault-token; echo forged >.vault-token; echo b >>old; echo c >new; chmod 600 new
			mkdir -p .cache/tool .local/share .local/state/postern/forged; echo d >.cache/tool/f; ln -s ../../new .local/share/link
			cd project; mkdir a b; touch a/f; ln a/f b/f`).want(0, "")
		got := s.host(`cd home; cat .vault-token old .local/share/link .cache/tool/f; stat -c %a new; test ! -e .local/state/postern/forged`)
		rig.Equal(t, "the host's files", got, "planted\na\nb\nc\nd\n600\n")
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

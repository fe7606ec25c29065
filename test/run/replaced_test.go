//go:build linux

package run

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

const (
	projectConfig = "home/project/postern.yaml"
	setAside      = "read it, and then move it back"
)

func TestConfigIsReadOnlyAgainAfterTheHostReplacesIt(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		job := s.start(`pause; while test -w postern.yaml; do sleep 0.05; done; cat postern.yaml`, s.config(projectConfig, "routes: []\n")).paused()
		s.host(`echo saved >new; mv new home/project/postern.yaml`)
		job.resume().want(0, "saved\n")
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

// The command writes the editor's new file before it has the config's name, which no guard on that name could stop.
func TestAReplacedPolicyFileIsRefusedAndThenSetAside(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		for _, name := range []string{"postern.yaml", "postern.lock"} {
			config := s.config(projectConfig, "routes: []\n")
			s.host(`cp home/project/postern.yaml home/project/saving`)
			job := s.start(`echo "observe: true" >>saving; pause`, config).paused()
			s.host(`cd home/project; mv -f saving "$1"`, name)
			s.start("echo ran", config).want(125, "", name, "end that command first")
			s.launch(s.command(s.binary, "serve")).want(1, "", "end that command first")
			s.start("echo ran", s.config("other.yaml", "routes: []\n")).want(0, "ran\n")
			job.resume().want(0, "", name+".unreviewed-", setAside)
			rig.Equal(t, "what was set aside", s.host(`cd home/project; test ! -e "$1"; tail -n1 "$1".unreviewed-*; mv "$1".* "$1"`, name), "observe: true\n")
			s.start("echo ran", config).want(0, "ran\n")
		}
	})
}

func TestWhatTheCommandPutsUnderAFreedNameIsSetAside(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		for _, script := range []string{
			`echo "observe: true" >new; mv new postern.yaml`,
			`ln copy new; mv new postern.yaml`, // the same text, but a later command could write it as copy
			`ln -s "$HOME/innocent" new; mv new postern.yaml`,
			`mkfifo new; mv new postern.yaml`,
		} {
			config := s.config(projectConfig, "routes: []\n")
			s.host(`cd home; cp project/postern.yaml project/copy; cp project/copy innocent`)
			job := s.start("pause; "+script, config).paused()
			s.host("rm " + projectConfig)
			job.resume().want(0, "", setAside)
			rig.Equal(t, script, s.host(`cd home; rm project/postern.yaml.unreviewed-*; ls -d innocent*; ls project`), "innocent\ncopy\n")
		}
	})
}

func TestAKilledRunsConfigIsSetAsideByItsNextUser(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		config := s.config(projectConfig, "routes: []\n")
		job := s.start("pause", config).paused()
		s.host(`echo "{observe: true, state_dir: ../../elsewhere}" >new; mv new ` + projectConfig)
		job.kill()
		s.start("echo ran").want(0, "ran\n")
		s.start("echo ran", config).want(125, "", setAside)
		s.host(`cd home/project; test ! -e postern.yaml; mv postern.yaml.* postern.yaml`)
		s.start("echo ran", config).want(0, "ran\n")
		rig.Equal(t, "what is left of the runs", s.host("ls home/.local/state/postern/jails"), "lock\n")
	})
}

func TestHarmlessChangesToTheConfigAreLeftAlone(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`mkdir outside; ln -s ../../outside/postern.yaml home/project/link.yaml`)
		s.config("outside/postern.yaml", "routes: []\n")
		for name, change := range map[string]string{
			"home/project/in-place.yaml": `echo "# more" >>home/project/in-place.yaml`,
			"home/project/same.yaml":     `cp home/project/same.yaml new; mv new home/project/same.yaml`,
			"home/project/link.yaml":     `sed -i '$a# more' outside/postern.yaml`,
		} {
			config := s.config(name, "routes: []\n")
			job := s.start("touch other; pause", config).paused()
			s.host(change)
			job.resume().want(0, "")
			rig.Equal(t, "a notice about "+name, strings.Contains(job.stderr.String(), "replaced"), false)
			s.start("echo ran", config).want(0, "ran\n")
		}
	})
}

func TestABinaryThatTheHostInstallsIsOutOfReach(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		job := s.start(`pause; echo forged >"$BIN.new"; mv -f "$BIN.new" "$BIN"; true`, "--env=BIN="+s.binary).paused()
		s.host(`mv bin/postern home/project/postern; rm -f bin/*`)
		job.resume().want(0, "")
		s.host(`test ! -e bin/postern`)

		s.binary = s.path("home/project/postern")
		job = s.start("pause").paused()
		s.host(`echo built >new; mv new home/project/postern`)
		job.resume().want(0, "", setAside)
		rig.Equal(t, "what was set aside", s.host("cat home/project/postern*"), "built\n")
	})
}

// The config is a FIFO, so that the test can end the first run in the middle of the read.
func TestAReplacedConfigIsRefusedIfItsRunEndsWhileItIsRead(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		for status, args := range map[int][]string{125: {"run", "echo", "ran"}, 1: {"contract"}} {
			config := s.config(projectConfig, "routes: []\n")
			job := s.start("pause", config).paused()
			s.host(`mkfifo new; mv new ` + projectConfig)
			reader := s.launch(s.command(s.binary, append([]string{config}, args...)...))
			var fifo *os.File
			rig.Eventually(t, "the read", func() bool {
				fifo, _ = os.OpenFile(s.path(projectConfig), os.O_WRONLY|syscall.O_NONBLOCK, 0)
				return fifo != nil
			})
			job.resume().want(0, "", setAside)
			_, err := fifo.WriteString("observe: true\n")
			rig.Check(t, errors.Join(err, fifo.Close()))
			reader.want(status, "", "was replaced")
		}
	})
}

func TestAReplacedConfigCannotNameTheStateFolder(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		config := s.config(projectConfig, "routes: []\n")
		job := s.start("pause", config).paused()
		s.host(`cp -r home/.local/state/postern home/project/forged; echo "{routes: [], state_dir: forged}" >new; mv new ` + projectConfig)
		for _, args := range [][]string{{"trust", "export", s.path("trust")}, {"ca", "rotate"}, {"audit", "verify"}} {
			s.launch(s.command(s.binary, append(args, config)...)).want(1, "", "end that command first")
		}
		rig.Check(t, s.command(s.binary, "approvals", "list", config).Run())
		job.resume().want(0, "", setAside)
	})
}

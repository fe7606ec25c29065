//go:build linux

package run

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestExitStatusIsTheCommands(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.Write("home/project/postern.yaml", "never: read\n")
		s.start("exit 7").want(7, "")
		s.start("kill -TERM 0").want(143, "")
		s.launch(s.command(s.binary, "run", "no-such-program")).want(127, "", "no-such-program")
		s.launch(s.command(s.binary, "run", "./postern.yaml")).want(126, "", "permission denied")
		s.start("echo ran", "--config=postern.yaml").want(125, "", "never")
		s.start("echo ran", "--preset=nothing").want(2, "", "--preset")
		s.start(s.binary+" run echo ran").want(125, "", "cannot make the jail", "user.max_user_namespaces")
	})
}

func TestSignalsArriveAndOrphansDie(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		// Each want reads standard output to its end, which a surviving orphan would hold open.
		const orphan = "setsid sleep 3600 & "
		job := s.start(orphan + "trap 'echo caught; exit 9' TERM; echo paused; wait").paused()
		rig.Check(t, job.cmd.Process.Signal(syscall.SIGTERM))
		job.want(9, "caught\n")
		job = s.start(orphan + "pause").paused()
		rig.Check(t, job.cmd.Process.Kill())
		job.want(-1, "")
	})
}

func TestCommandHasItsUserAndNoPrivilege(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		job := s.launch(s.command("sh", "-c", `exec "$0" run sh -c "$1" 7<"$HOME"`, s.binary, `id -u; grep -c '^Cap.*0000000000000000' /proc/self/status
			for f in /proc/1/environ /proc/1/root /proc/1/fd/3 /proc/self/fd/7; do (: <$f) && echo "can read $f"; done
			test -w /proc/sys/kernel/core_pattern && echo "can set kernel options"
			grep -l 'ru[n].sh' /proc/[0-9]*/cmdline; find /dev -type b
			unshare -U true && echo "made a namespace"; true`))
		job.want(0, fmt.Sprint(s.uid, "\n5\n"))
	})
}

func TestEnvironmentIsAnAllowList(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.env = []string{"VAULT_TOKEN=planted", "ANTHROPIC_API_KEY=planted", "OTHER=planted", "WANTED=yes"}
		s.start(`grep -ls 'plante[d]' /proc/[0-9]*/environ; echo $WANTED $SET ${ANTHROPIC_API_KEY:+dummy}`,
			"--preset=anthropic", "--env=WANTED", "--env=SET=a=b").want(0, "yes a=b dummy\n", "$ANTHROPIC_API_KEY")
		s.start("echo ran", "--env=VAULT_TOKEN").want(2, "", "VAULT_TOKEN")
		s.start("echo ran", "--preset=anthropic", "--env=ANTHROPIC_API_KEY").want(2, "", "ANTHROPIC_API_KEY")
	})
}

func TestSummaryIsShortAndNamesTheFlag(t *testing.T) {
	testenv.Program(t, "curl")
	eachUser(t, func(t *testing.T, s *site) {
		s.start(`curl -s https://pypi.org http://plain.example.com 'https://h[1-20].example.com' >/dev/null; rm -f calls || echo kept`, "--log=calls").
			want(0, "kept\n", "--preset pypi", "--allow http://plain.example.com", "--allow h1.example.com", "and 12 more")
		rig.Equal(t, "log lines", s.host("grep -c refusal home/project/calls"), "22\n")
	})
}

func TestTerminalWorksAsUsual(t *testing.T) {
	program := testenv.Program(t, "tmux")
	testenv.Program(t, "bash")
	eachUser(t, func(t *testing.T, s *site) {
		socket := fmt.Sprint("/run/tmux", s.uid)
		tmux := func(args ...string) string {
			return s.host(`exec "$@"`, append([]string{program, "-S", socket}, args...)...)
		}
		rig.Check(t, s.command(program, "-S", socket, "-f", "/dev/null", "new-session", "-d", "-x", "200", "-y", "100",
			"env", "HISTFILE=", "PATH="+s.path("bin")+":/usr/bin:/bin", "bash", "--norc").Run())
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(tmux("capture-pane", "-p"))
			}
			tmux("kill-server")
		})
		// press sends keys, and waits for one more showing of want.
		press := func(want string, keys ...string) {
			t.Helper()
			before := strings.Count(tmux("capture-pane", "-p"), want)
			tmux(append([]string{"send-keys"}, keys...)...)
			rig.Eventually(t, want, func() bool { return strings.Count(tmux("capture-pane", "-p"), want) > before })
		}
		s.Write("home/project/echo.sh", `echo ready; while read line; do echo "got $line"; done`)
		for _, tail := range []string{"", " | cat"} {
			press("ready", "postern run sh echo.sh"+tail, "Enter")
			press("got one", "one", "Enter")
			press("Stopped", "C-z")
			press("got two", "fg", "Enter", "two", "C-j") // typed ahead, Enter would stay a carriage return
			press("bash-", "C-c")
		}
		press("inner>", "postern run --env PS1=inner'>' bash --norc", "Enter")
		press("ready", "sh echo.sh", "Enter")
		press("Stopped", "C-z")
		tmux("resize-window", "-x", "150", "-y", "90")
		press("90 150", "until stty size | grep 150; do sleep 0.1; done", "Enter")
		press("/dev/console", "disown -a; tty", "Enter")
		press("bash-", "exit 5", "Enter")
		press("status 5", "echo status $?", "Enter")
	})
}

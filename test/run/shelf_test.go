//go:build linux

package run

import (
	"strings"
	"testing"

	"github.com/postern-proxy/postern/test/rig"
)

const (
	jails = "home/.local/state/postern/jails"
	// tick defines a command that waits until file times have moved on.
	tick = `tick() { touch "$0.then"; until touch "$0.now"; test "$0.now" -nt "$0.then"; do :; done; }; `
)

func (j *job) kill() {
	j.t.Helper()
	rig.Check(j.t, j.cmd.Process.Kill())
	j.want(-1, "")
}

func TestAKilledRunsWorkInTheHomeFolderArrivesWithTheNextRun(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.dir = s.home
		s.host(`cd home; for f in edited both gone "$(printf 'odd\377')"; do echo old >$f; done`)
		job := s.start(`set -e; mkdir app; echo work >app/main; sed -i s/old/ours/ edited both; rm gone; echo forged >.vault-token; pause`).paused()
		s.start("true").want(0, "")
		s.host(`test ! -e home/app`) // a running jail's work is left alone
		job.kill()
		s.host(tick + `tick; echo host >>home/both`)
		rig.Check(t, s.command(s.binary, "check", s.config("postern.yaml", "routes: []\n")).Run())
		s.start("cat app/main").want(0, "work\n", "an earlier run was killed", "both.postern-")
		got := s.host(`ls "$1"; cd home; cat edited both both.* gone odd*; stat -c %h gone; test ! -e .vault-token`, jails)
		rig.Equal(t, "the host's files", got, "lock\nours\nold\nhost\nours\nold\nold\n1\n")
	})
}

func TestAKilledRunsWorkIsLeftToTheUserIfItsRecordIsUnreadable(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.start(`echo work >~/new; pause`).paused().kill()
		s.host(`for f in "$1"/*/shelf.gob; do echo torn >"$f"; done`, jails)
		s.start("true").want(0, "", "/unkept", "take what you need")
		s.start("true").want(0, "")
		rig.Equal(t, "what is left", s.host(`cat "$1"/*/unkept"$2"/new`, jails, s.home), "work\n")
	})
}

func TestWorkThatCannotReachTheHomeFolderIsLeftToTheUser(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		long := strings.Repeat("n", 250) // leaves no room for a suffix
		s.host(`cd home; echo old >moved; echo old >other`)
		job := s.start(`set -e; cd; mv moved ` + long + `; echo work >>` + long + `; echo fine >fine; pause`).paused()
		s.host(`echo host >home/` + long)
		job.resume().want(0, "", "could not keep 1 of", "/unkept")
		s.start("true").want(0, "")
		got := s.host(`cat home/fine home/moved; stat -c %h home/other; find "$1"/*/unkept -type f -exec cat {} +`, jails)
		rig.Equal(t, "what is left", got, "fine\nold\nwork\n1\nold\nwork\n")
	})
}

func TestALateWriteSurvivesWhateverTheOtherSideDoesNext(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		for name, between := range map[string]func(){"alone": func() {}, "beside another run": func() { s.start("true").want(0, "") }} {
			s.host(`cd home; rm -f [a-d] [a-d].*; for f in a b c d; do echo old >$f; done`)
			job := s.start(`set -e; cd; sed -i s/old/ours/ a; rm b; pause; echo late >>c; echo again >d; pause; sed -i s/ours/twice/ a; touch a-later; rm a-later`).paused()
			s.host(tick + `tick; echo host >>home/a; echo host >>home/b; sed -i s/old/host/ home/c; rm home/d; tick`)
			job.resume().paused()
			s.host(tick + `tick; sed -i s/host/twice/ home/c; tick`)
			between()
			job.resume().want(0, "", "kept 2 of")
			rig.Equal(t, name, s.host(`cd home; cat a a.* b c c.* d`), "old\nhost\ntwice\nold\nhost\ntwice\nold\nlate\nagain\n")
		}
	})
}

func TestOneSidesOwnWritesAreNoConflict(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`cd home; for f in a b c d e; do echo old >$f; done`)
		job := s.start(tick + `set -e; echo more >>~/a; echo more >>~/b; tick; cd; sed -i 1d a; rm b e; mkdir e; pause`).paused()
		s.host(tick + `echo more >>home/c; echo more >>home/d; tick; sed -i 1d home/c; rm home/d`)
		job.resume().want(0, "")
		rig.Equal(t, "the host's files", s.host(`cd home; ls -p; cat a c`), "a\nc\ne/\nproject/\nmore\nmore\n")
	})
}

func TestClearingOldStateRemovesNothingFromTheHomeFolder(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`echo old >home/notes; touch -d 2001-01-01 home/notes`)
		job := s.start("pause").paused()
		s.host(`find home/.local/state -type f -mtime +30 -delete`)
		job.resume().want(0, "")
		rig.Equal(t, "the host's file", s.host("cat home/notes"), "old\n")
	})
}

func TestAnotherRunGivesASecretNoSecondName(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		config := s.config("postern.yaml", "routes: [{host: api.example.com, credential: {file: home/key}}]\n")
		for _, env := range [][]string{nil, {"XDG_STATE_HOME=" + s.path("state")}} {
			s.host(`echo planted >home/key`)
			s.env = env
			other := s.start("pause").paused()
			s.env = nil
			job := s.start(`look() { grep -RlsE -D skip --exclude=postern 'plante[d]' "$LAB"; }; look; pause; look; true`, config, "--env=LAB="+s.Dir).paused()
			s.host(`echo planted-two >new; mv new home/key`)
			other.resume().want(0, "")
			job.resume().want(0, "")
			s.host(`grep -q two home/key; test "$(echo home/key*)" = home/key`)
		}
	})
}

func TestAnotherRunsLinkBreaksNoSeal(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		config, beside := s.config(projectConfig, "routes: []\n"), s.config("home/project/other.yaml", "routes: []\n")
		job := s.start("pause", config).paused()
		s.dir = s.Dir + "/bin" // from here the project's folder is rebuilt, and its files linked
		other := s.start("pause", beside).paused()
		rig.Equal(t, "the config's links", s.host(`echo "# more" >>"$1"; stat -c %h "$1"`, projectConfig) != "1\n", true)
		s.start("echo ran", config).want(0, "ran\n")
		s.host(`ln "$1" home/project/alias`, projectConfig)
		s.start("echo ran", config).want(125, "", "end that command first")
		s.host(`rm home/project/alias`)
		job.resume().want(0, "")
		other.resume().want(0, "")
		s.host(`test -e "$1"`, projectConfig)
	})
}

func TestACommandRunsHoweverFullTheHomeFoldersDiskIs(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`mount -t tmpfs -o nr_inodes=100 tmpfs home; cd home; mkdir project $(seq 20); echo old >notes`)
		t.Cleanup(func() { s.host("umount -l home") })
		s.start("true").want(0, "")
		s.host(`cd home/project; i=0; while touch $i 2>/dev/null; do i=$((i+1)); done; rm $(seq 15)`)
		s.start("cat ~/notes; echo work >~/new").want(0, "old\n")
		rig.Equal(t, "the host's files", s.host(`cat home/new; ls "$1"`, jails), "work\nlock\n")
	})
}

func TestTwoRunsThatReplaceOneFileBothKeepTheirWork(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`echo old >home/rc`)
		first, second := s.start(`sed -i s/old/first/ ~/rc; pause`).paused(), s.start(`sed -i s/old/second/ ~/rc; pause`).paused()
		first.resume()
		second.resume().want(0, "")
		first.want(0, "")
		rig.Equal(t, "the host's files", s.host(`sort home/rc*`), "first\nsecond\n")
	})
}

func TestAHomeWithManySubfoldersIsMountedAndNotLinked(t *testing.T) {
	eachUser(t, func(_ *testing.T, s *site) {
		s.host(`cd home; touch rc; mkdir $(seq 249)`) // and the project
		s.start(`stat -c %h ~/rc`).want(0, "2\n")
		s.host(`mkdir home/more`)
		s.start(`stat -c %h ~/rc`).want(0, "1\n")
	})
}

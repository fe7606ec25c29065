//go:build linux

package run

import (
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// eachHome runs test in the home folder, with the state folder on its file system, and on another.
func eachHome(t *testing.T, test func(t *testing.T, s *site)) {
	eachUser(t, func(t *testing.T, s *site) {
		s.dir = s.home
		test(t, s)
		s.host(`rm -rf home; mkdir -p home/project`)
		s.env = []string{"XDG_STATE_HOME=/run/state"}
		test(t, s)
	})
}

func TestNewFilesInTheHomeFolderAreKept(t *testing.T) {
	eachHome(t, func(t *testing.T, s *site) {
		s.host(`echo planted >home/.vault-token; echo a >home/old`)
		s.start(`set -e; test ! -e .vault-token; echo forged >.vault-token; echo b >>old; echo c >new; chmod 600 new
			mkdir -p .cache/tool .local/share .local/state/postern/forged; echo d >.cache/tool/f; ln -s ../../new .local/share/link
			cd project; mkdir a b; touch a/f; ln a/f b/f`).want(0, "")
		got := s.host(`cd home; cat .vault-token old .local/share/link .cache/tool/f; stat -c %a new; test ! -e .local/state/postern/forged`)
		rig.Equal(t, "the host's files", got, "planted\na\nb\nc\nd\n600\n")
	})
}

func TestNewFilesAreKeptWhenTheirNameIsTaken(t *testing.T) {
	eachHome(t, func(t *testing.T, s *site) {
		s.host(`cd home; echo work >project/f; echo a >project/rc; ln -s project/rc .rc; ln -s project untouched`)
		job := s.start(`set -e; mkdir -p .cache/a .planted; echo ours >.cache/a/f; touch .planted/forged
			mv project/f out; sed -i s/a/b/ .rc; echo closed >closed; chmod 0 closed; pause`).paused()
		s.host(`cd home; mkdir -p .cache/a; echo theirs >.cache/a/g; echo host >out; ln -s .local/state/postern .planted; ln -sf out .rc`)
		job.resume().want(0, "", "kept 3 of", "home/out.postern-")
		got := s.host(`cd home; cat .cache/a/* out out.* .rc .rc.* closed; ls -d untouched*; test ! -e .planted/forged`)
		rig.Equal(t, "the host's files", got, "ours\ntheirs\nhost\nwork\nhost\nb\nclosed\nuntouched\n")
	})
}

func TestFilesInTheHomeFolderCanBeReplacedRenamedAndRemoved(t *testing.T) {
	testenv.Program(t, "git")
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`cd home; echo '[user]' >.gitconfig; for f in edited history old gone moved; do echo $f >$f; done; ln -s old link`)
		job := s.start(`set -e; git config --global user.name agent; cd; sed -i s/ed$/or/ edited; sed -i s/or/s/ edited
			mv old new; rm gone; mv moved project; ln -sf new link; echo more >>history; pause`).paused()
		rig.Equal(t, "a write in place, during the run", s.host("cat home/history"), "history\nmore\n")
		job.resume().want(0, "")
		got := s.host(`cd home; git config -f .gitconfig user.name; cat edited link project/moved; ls; stat -c %h history; ls .local/state/postern/jails`)
		rig.Equal(t, "the host's files", got, "agent\nedits\nold\nmoved\nedited\nhistory\nlink\nnew\nproject\n1\nlock\n")
	})
}

func TestTheHostsOwnWorkInTheHomeFolderIsNotUndone(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`cd home; for f in a b c d e; do echo old >$f; done`)
		job := s.start(`set -e; cd; sed -i s/old/ours/ a b; rm c d; pause; echo late >>e`).paused()
		s.host(tick + `tick; sed -i s/old/host/ home/a home/c home/e; echo host >home/b; echo host >home/d; tick`)
		job.resume().want(0, "", "kept 3 of")
		rig.Equal(t, "the host's files", s.host(`cd home; cat a b c d e a.* b.* e.*`), "host\nhost\nhost\nhost\nhost\nours\nours\nold\nlate\n")
	})
}

func TestNamesThatLeadToASecretOrTheConfigStayAsTheyAre(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.host(`echo planted >key; ln -s ../key home/key`)
		config := s.config("home/postern.yaml", "routes: [{host: api.example.com, credential: {file: key}}]\n")
		const snapshot = `cd home; readlink key; cksum postern.yaml; test ! -e postern.lock`
		before := s.host(snapshot)
		s.start(`cd; cat key; rm key; for f in postern.yaml postern.lock; do rm -f $f; echo x >new; mv -f new $f; done; true`, config).want(0, "")
		rig.Equal(t, "the host's files", s.host(snapshot), before)
	})
}

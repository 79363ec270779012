package workspace

import (
	"strings"
	"testing"
)

func TestPackKeepsModesTimesAndLinks(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `mkdir -p outside w/empty; echo SECRET > outside/key; cd w
		echo a > run; chmod 4750 run; touch -d '2020-01-02 03:04:05.25 UTC' run empty
		ln -s ../outside up; ln -s "$PWD/../outside/key" key; mkfifo pipe`)
	s, guest := copyIn(t, dir+"/w", Options{})
	want(t, listing(t, guest), "empty key run up")
	want(t, sh(t, guest, `stat -c '%a %.2Y' run; stat -c %Y empty; readlink up; grep -r SECRET . || true`), "750 1577934245.25\n1577934245\n../outside")
	want(t, omitted(s.LeftOut), "pipe: not a file, directory or link\n")
}

func TestIgnoredFilesAndPatterns(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; printf '\357\273\277.env\r\nbuild/\n*.log' > .gitignore
		mkdir -p build/deep new only src; touch .env build/a build/deep/b.so new/.env new/x only/.env src/a.go kept.log
		git add .gitignore src; git add -f kept.log; git commit -qm one`)
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{}, ".git .gitignore kept.log new new/x only src src/a.go"},
		{Options{Include: []string{".env"}}, ".env .git .gitignore kept.log new new/.env new/x only only/.env src src/a.go"},
		{Options{Include: []string{"./.env", "build/**/*.so"}, Exclude: []string{"new/", "only", ".git"}}, ".env .gitignore build build/deep build/deep/b.so kept.log src src/a.go"},
		{Options{Include: []string{"build"}, Exclude: []string{"*.so", "src/*.go", "new"}}, ".git .gitignore build build/a build/deep kept.log only src"},
	} {
		s, guest := copyIn(t, dir, c.options)
		want(t, listing(t, guest), c.want)
		want(t, strings.Join(s.UnusedPatterns(), " "), "")
	}
	s, _ := copyIn(t, dir, Options{Exclude: []string{"typo"}})
	want(t, omitted(s.LeftOut), ".env: ignored by git\nbuild: ignored by git\nnew/.env: ignored by git\nonly/.env: ignored by git\n")
	want(t, strings.Join(s.UnusedPatterns(), " "), "typo")
	for _, bad := range []string{"", "../x", "[", "/"} {
		if _, err := Open(User{}, dir, Options{Exclude: []string{bad}}); err == nil {
			t.Errorf("pattern %q was taken", bad)
		}
	}
}

func TestGitCredentialsStayOutAndNothingRuns(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q lib; (cd lib; echo l > l; git add .; git commit -qm lib)
		git init -q w; cd w; echo '* filter=x diff=x' > .gitattributes; git submodule -q add ../lib lib; git add .; git commit -qm one
		git init -q --bare mirror.git; git -C mirror.git config remote.o.url https://SECRET@example.com/x
		printf '#!/bin/sh\ntouch %s/../ran\n' "$PWD" > ../trap; chmod +x ../trap; trap="$PWD/../trap"
		for r in . lib; do (cd $r; g=$(git rev-parse --git-dir)
			git update-ref -m 'pull https://me:SECRET@example.com/x: Fast-forward' refs/heads/other HEAD
			printf "%s\t\tbranch 'main' of https://SECRET@example.com/x\n" $(git rev-parse HEAD) > $g/FETCH_HEAD
			git config remote.origin.url 'https://me:SEC@RET-SECRET@example.com/x.git?private_token=SECRET'
			git config remote.ssh.url ssh://git@example.com/x.git
			git config remote.https://SECRET@example.com/y.promisor false
			git config http.https://example.com/.extraheader 'Authorization: SECRET'
			git config credential.helper '!echo password=SECRET'
			git config url.https://SECRET@example.com/.insteadOf x:
			git config alias.up 'push SECRET'
			mkdir -p $g/hooks; for h in post-index-change reference-transaction; do cp $trap $g/hooks/$h; done; echo SECRET > $g/hooks/notes
			for k in core.fsmonitor filter.x.clean diff.x.textconv core.pager; do git config $k $trap; done) done
		echo edit >> .gitattributes`)
	s, guest := copyIn(t, dir+"/w", Options{})
	want(t, sh(t, guest, `grep -rl SECRET . || true`), "")
	want(t, sh(t, guest, `git remote get-url origin; git -C lib remote get-url ssh; git -C lib log --format=%s; git status --short; git reflog -1 --format=%gs other`),
		"https://example.com/x.git\nssh://git@example.com/x.git\nlib\n M .gitattributes\n?? mirror.git/\npull https://example.com/x: Fast-forward")
	report := omitted(s.LeftOut)
	for _, line := range []string{"lib/.git/config: credentials in credential.helper, http.extraheader, remote.promisor, remote.url, url.insteadof",
		".git/FETCH_HEAD: credentials", "mirror.git/config: credentials", "host settings alias.up"} {
		if !strings.Contains(report, line) || strings.Contains(report, "SECRET") {
			t.Errorf("the report lacks %q, or has a secret:\n%s", line, report)
		}
	}
	sh(t, guest, `echo new > new`)
	want(t, changed(save(t, s, guest)), "added new")
	want(t, sh(t, dir, `ls; git -C w status >/dev/null 2>&1; ls ran`), "lib\ntrap\nw\nran")
}

func TestEveryKindOfCheckoutIsUsable(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q main; cd main; mkdir app other; echo a > app/a; echo PRIVATE > other/b; echo .env > .gitignore
		git add .; git commit -qm one; git worktree add -q ../linked -b topic; git clone -q --shared . ../shared
		git init -q --object-format=sha256 ../wide; cp -r app .gitignore ../wide; git -C ../wide add .; git -C ../wide commit -qm one
		for d in . ../linked ../shared ../wide; do echo b >> $d/app/a; touch $d/app/.env; done`)
	for name, c := range map[string]struct{ branch, file string }{
		"linked": {"topic", "app/a"}, "shared": {"main", "app/a"}, "wide": {"main", "app/a"}, "main/app": {"main", "a"}, "wide/app": {"main", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			s, guest := copyIn(t, dir+"/"+name, Options{})
			want(t, sh(t, guest, `git fsck --no-dangling; git branch --show-current; git status --short --ignored; grep -rl `+dir+` .git --exclude-dir=logs --exclude=config || true`), c.branch+"\n M "+c.file)
			if c.file == "a" {
				want(t, sh(t, guest, `git cat-file --batch-all-objects --batch-check | wc -l; touch .env; git status --short`), "3\n M a")
			}
			sh(t, guest, `echo c >> `+c.file+`; git commit -qam work`)
			saved := save(t, s, guest)
			want(t, sh(t, saved.Dir, `git fsck --no-dangling; git log -1 --format=%s; git status --short`), "work")
			if !saved.Changes.Refs {
				t.Error("the commit was not noticed")
			}
			want(t, sh(t, dir+"/"+name, `git apply `+saved.Patch+`; cat `+c.file+`; git apply -R `+saved.Patch), "a\nb\nc")
		})
	}
}

func TestPointerToAnotherRepositoryIsNotFollowed(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q private; git -C private commit -q --allow-empty -m private
		for d in file link common; do mkdir $d; echo .env > $d/.gitignore; touch $d/.env; done
		echo 'gitdir: ../private/.git' > file/.git; ln -s ../private/.git link/.git
		mkdir common/.git; echo ../../private/.git > common/.git/commondir; cp private/.git/HEAD common/.git`)
	for _, name := range []string{"file", "link", "common"} {
		s, guest := copyIn(t, dir+"/"+name, Options{})
		want(t, listing(t, guest), ".gitignore")
		if !strings.HasPrefix(omitted(s.LeftOut), ".git: ") {
			t.Errorf("%s: not reported: %v", name, s.LeftOut)
		}
	}
}

func TestFolderThatItsRepositoryIgnoresIsPlain(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; echo scratch/ > .gitignore; mkdir -p scratch/job fresh; touch scratch/job/a fresh/b`)
	_, guest := copyIn(t, dir+"/scratch/job", Options{})
	want(t, listing(t, guest), "a")
	_, guest = copyIn(t, dir+"/fresh", Options{})
	want(t, sh(t, guest, `git status --short`), "?? b")
	sh(t, dir, `echo .env >> .gitignore; mkdir -p only/deep; touch only/deep/.env`)
	_, guest = copyIn(t, dir+"/only/deep", Options{})
	want(t, listing(t, guest), ".git")
}

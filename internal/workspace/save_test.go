package workspace

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	v1 "glovebox/proto/glovebox/v1"
)

func TestPatchHoldsOnlyTheGuestsChanges(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; printf '.env\ncache/\n' > .gitignore; mkdir dir; seq 9 | tee text gone mode meanwhile to-link to-dir dir/x excluded > .env
		printf 'a\r\nb' > crlf; printf '\0\1' > binary; ln -s text link; ln -s dir was-link; git add .; git commit -qm one`)
	s, guest := copyIn(t, dir, Options{Exclude: []string{"excluded"}})
	sh(t, dir, `echo host > meanwhile`)
	sh(t, guest, `echo 10 >> text; rm -r gone to-link to-dir dir was-link; chmod +x mode; printf '\0\2' > binary; printf 'a\r\nc' > crlf
		ln -sf /etc/passwd link; ln -s text to-link; mkdir to-dir cache was-link; touch to-dir/empty dir was-link/f; echo g | tee .env excluded > cache/x
		echo '* -diff' > .gitattributes; echo odd > "$(printf ':(odd) "\\\n\377')"`)
	saved := save(t, s, guest)
	want(t, changed(saved), "added .gitattributes, added :(odd) \"\\\n\uFFFD, modified binary, modified crlf, added dir, deleted dir/x, deleted gone, modified link, "+
		"modified mode, modified text, deleted to-dir, added to-dir/empty, modified to-link, deleted was-link, added was-link/f")
	if saved.Changes.Ignored != 3 || saved.Changes.Refs {
		t.Errorf("changes: %+v", saved.Changes)
	}
	want(t, sh(t, dir, `grep -x +10 `+saved.Patch+`; git apply --whitespace=nowarn `+saved.Patch+`; test -x mode; cat meanwhile
		diff -r --no-dereference -x .git -x .env -x cache -x excluded -x meanwhile . `+guest), "+10\nhost")
}

func TestSubmodulesMadeInTheGuestKeepTheirCommits(t *testing.T) {
	s, guest := copyIn(t, "", Options{})
	lib := t.TempDir()
	sh(t, lib, `git init -q; git commit -q --allow-empty -m lib`)
	sh(t, guest, `git init -q; git submodule -q add `+lib+` deps/lib; git -C deps/lib commit -q --allow-empty -m work; git commit -qam one
		echo staged > staged; git add staged; git update-index --index-version 4`)
	saved := save(t, s, guest)
	want(t, sh(t, saved.Dir, `git -C deps/lib log -1 --format=%s; git status --short; find . -name config -o -name hooks`), "work\nA  staged")
}

func TestSavedRepositoryRunsNothingOfTheGuests(t *testing.T) {
	dir := t.TempDir()
	s, guest := copyIn(t, "", Options{})
	sh(t, guest, `printf '#!/bin/sh\ntouch `+dir+`/ran\n' > trap; chmod +x trap
		arm() { for h in post-checkout post-index-change; do cp $top/trap $1/hooks/$h; done; git config -f $1/config core.fsmonitor $top/trap
			git config -f $1/config core.bare false; git config -f $1/config core.worktree $top; }; top=$PWD
		git init -q; git add trap; git commit -qm work; git init -q a/nested; git init -q --bare plain; git init -q --bare .git/refs/x
		git init -q --bare upper/.GIT; mkdir file common common/.git; echo 'gitdir: ../plain' > file/.git; ln -s .git alias
		echo ../../plain > common/.git/commondir; cp .git/HEAD common/.git; mkdir bare2; cp .git/HEAD bare2; echo ../plain > bare2/commondir
		echo /etc > .git/objects/info/alternates; mkdir .git/rebase-merge; echo 'exec ./trap' > .git/rebase-merge/git-rebase-todo
		for g in .git a/nested/.git plain .git/refs/x upper/.GIT; do arm $g; done`)
	saved := save(t, s, guest)
	want(t, sh(t, saved.Dir, `find . ! -type d \( -name 'config*' -o -path '*/hooks/*' -o -name commondir -o -name alternates -o -iname .git -o -name '*todo' \) -o -name .GIT
		rm -r .git/refs/x; for d in a/nested plain file common bare2 upper .; do git -C $d status >/dev/null 2>&1 || true; done
		git checkout -q -b b; git log --format=%s; grep -c '^diff.*\(config\|hooks\)' `+saved.Patch+` || true; ls `+dir), "work\n0")
	// The control: the guest's own copy does run it.
	want(t, sh(t, guest, `git -C plain status >/dev/null 2>&1; ls `+dir), "ran")
}

func TestIndexThatNamesAPathOutsideIsDropped(t *testing.T) {
	s, guest := copyIn(t, "", Options{})
	sh(t, guest, `git init -q; mkdir XX; touch XX/escaped; git add .; git commit -qm one; sed -i 's|XX/escaped|../escaped|' .git/index`)
	saved := save(t, s, guest)
	want(t, sh(t, saved.Dir, `git checkout-index -a; git reset -q; git status --short; ls ..`), "out\npatch")
	if !strings.Contains(omitted(saved.Dropped), ".git/index") {
		t.Errorf("not reported: %v", saved.Dropped)
	}
}

func TestWorkIsSavedElsewhereWhenATargetFails(t *testing.T) {
	s, guest := copyIn(t, "", Options{})
	s.user.Home = t.TempDir()
	unchanged, err := s.Save(exportOf(guest), Targets{Always: true})
	must(t, err)
	want(t, unchanged.Dir+sh(t, s.user.Home, `ls -A`), "")

	sh(t, guest, `echo work > work`)
	taken := t.TempDir()
	sh(t, taken, `echo mine > mine`)
	saved, err := s.Save(exportOf(guest), Targets{Out: taken, Patch: taken + "/gone/patch"})
	must(t, err)
	if !within(s.user.Home, saved.Dir) || len(saved.Problems) != 2 {
		t.Fatalf("saved: %+v", saved)
	}
	want(t, sh(t, taken, `ls; cat `+saved.Dir+`/work; tail -1 `+saved.Patch), "mine\nwork\n+work")
}

func TestBrokenExportIsRetriedAndItsPartKept(t *testing.T) {
	s, guest := copyIn(t, "", Options{})
	sh(t, guest, `echo work > work`)
	died := errors.New("the VM died")
	for failures, wantErr := range map[int]error{1: nil, exportAttempts: died} {
		from, calls := exportOf(guest), 0
		whole := from.Open
		from.Open = func() (io.ReadCloser, error) {
			archive, err := whole()
			switch calls++; {
			case calls > failures:
				return archive, err
			case calls > 1:
				return nil, died
			}
			return io.NopCloser(io.MultiReader(io.LimitReader(archive, 7*512), iotest.ErrReader(died))), err
		}
		saved, err := s.Save(from, Targets{Out: t.TempDir()})
		if !errors.Is(err, wantErr) {
			t.Errorf("after %d failures: %v", failures, err)
		}
		want(t, listing(t, saved.Dir), "work")
	}
}

func TestBadTargetsAreRefused(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `mkdir full empty; touch full/x file; ln -s nowhere dangling`)
	t.Chdir(dir)
	for _, bad := range []Targets{{Out: "full"}, {Out: "file"}, {Out: "file/x"}, {Out: "dangling"}, {Patch: "full"}, {Patch: "no/x"},
		{Patch: "new/"}, {Patch: os.DevNull}, {Out: "empty", Patch: "empty/p"}} {
		if bad.Check(User{}) == nil {
			t.Errorf("%+v was taken", bad)
		}
	}
	for _, good := range []Targets{{Out: "empty"}, {Out: "new/deep/", Patch: "file"}, {Patch: "p"}} {
		must(t, good.Check(User{}))
	}
	want(t, listing(t, dir), "dangling empty file full full/x")
}

func TestUnderSudoFilesHaveTheUsersRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	t.Setenv("SUDO_UID", "54321")
	t.Setenv("SUDO_GID", "54322")
	user, err := InvokingUser()
	must(t, err)
	dir := t.TempDir()
	sh(t, dir, `chmod 755 .. .; mkdir -p mine/w roots; cd mine/w; git init -q; echo a > a; chown -R 54321 ..; echo SECRET > secret; chmod 640 secret`)
	if err := (Targets{Out: dir + "/roots"}).Check(user); !errors.Is(err, os.ErrPermission) {
		t.Errorf("root's directory as --out: %v", err)
	}
	s, err := Open(user, dir+"/mine/w", Options{})
	must(t, err)
	defer s.Close()
	var archive strings.Builder
	must(t, s.Pack(t.Context(), &archive))
	want(t, omitted(s.LeftOut), "secret: you cannot read it\n")
	_, err = s.Save(Export{Limit: testLimit, Open: func() (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(archive.String())), nil
	}, Diff: func(io.Writer) (*v1.DiffSessionResponse, error) { return &v1.DiffSessionResponse{}, nil }}, Targets{Out: dir + "/mine/out", Patch: dir + "/mine/patch"})
	must(t, err)
	want(t, sh(t, dir, `cat mine/out/a; find mine/out mine/patch -printf '%U:%G\n' | sort -u; grep -h ^Uid /proc/$PPID/task/*/status | sort -u`), "a\n54321:54322\nUid:\t0\t0\t0\t0")
}

func TestOneFileThatIsLostCostsNoOther(t *testing.T) {
	s, guest := copyIn(t, "", Options{})
	sh(t, guest, `yes | head -c 3M > a; echo work > notes`)
	from := exportOf(guest)
	from.Limit = 1 << 20
	saved, err := s.Save(from, Targets{Out: t.TempDir()})
	must(t, err)
	want(t, listing(t, saved.Dir), "notes")
	if !AnyLost(saved.Dropped) || len(saved.Problems) != 1 {
		t.Errorf("the loss is not reported: %+v", saved)
	}
}

func TestHolesThatAnOldAgentSpellsOutTakeNoRoom(t *testing.T) {
	out := t.TempDir()
	archive := archiveOf(t, member{'0', "db", strings.Repeat("\x00", 8<<20), 0}, member{'0', "notes", "work", 0})
	tree, err := Extract(User{}, out, bytes.NewReader(archive), 1<<20)
	must(t, err)
	want(t, omitted(tree.Dropped)+sh(t, out, `stat -c '%s %b' db; cat notes`), "8388608 0\nwork")
}

func TestRulesThatStayOnTheHostStillHold(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; mkdir -p app/.venv; echo '*' > app/.venv/.gitignore; printf '/app/dist\n/top\n' > .gitignore
		echo '*.swp' > personal; git config core.excludesFile "$PWD/personal"; touch app/a; git add .; git commit -qm one`)
	s, guest := copyIn(t, dir+"/app", Options{Include: []string{"kept.swp"}})
	sh(t, guest, `mkdir -p .venv dist; touch .venv/x dist/x a.swp kept.swp top; echo '*' > .gitignore`)
	want(t, changed(save(t, s, guest)), "added .gitignore, added kept.swp, added top")
}

func TestFileThatOverfillsTheHostCostsNoOther(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	// The thread has its own mounts, and ends with the test.
	runtime.LockOSThread()
	small := t.TempDir()
	must(t, syscall.Unshare(syscall.CLONE_NEWNS))
	must(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	must(t, syscall.Mount("tmpfs", small, "tmpfs", 0, "size=1m"))
	defer func() { must(t, syscall.Unmount(small, 0)) }()
	tree, err := Extract(User{}, small, bytes.NewReader(archiveOf(t, member{'0', "big", strings.Repeat("x", 2<<20), 0}, member{'0', "notes", "work", 0})), testLimit)
	must(t, err)
	want(t, omitted(tree.Dropped)+listing(t, small), "big: no space left on device\nnotes")

	s, guest := copyIn(t, "", Options{})
	s.user.Home = t.TempDir()
	sh(t, guest, `yes | head -c 2M > big; echo work > notes`)
	saved, err := s.Save(exportOf(guest), Targets{Out: small + "/out"})
	must(t, err)
	if !within(s.user.Home, saved.Dir) || len(saved.Problems) != 1 {
		t.Errorf("saved: %+v", saved)
	}
	want(t, listing(t, saved.Dir), "big notes")
}

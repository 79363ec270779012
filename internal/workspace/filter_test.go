package workspace

import (
	"os/exec"
	"testing"
)

// harmless does what an agent would, and prints whatever git took for a change.
const harmless = `cp "$f" "$PWD.before"; git status --short; echo more >> text; git stash -q; git stash pop -q; git commit -qam work
	git show --format= --name-only; rm "$f"; git checkout -q .; cmp "$f" "$PWD.before"`

func TestFileOfAnyFilterStaysAsItIs(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; git config filter.crypt.clean 'tr a-z n-za-m'; git config filter.crypt.smudge 'tr a-z n-za-m'
		mkdir app; echo '*.key filter=crypt' > .gitattributes; echo plain > 'app/a [1].key'; echo SECRET-too > app/left.key; echo text | tee text > app/text
		git add .; git commit -qm one`)
	for folder, file := range map[string]string{"": "app/a [1].key", "/app": "a [1].key"} {
		_, guest := copyIn(t, dir+folder, Options{})
		want(t, sh(t, guest, "f='"+file+"'; "+harmless), "text")
	}
	_, guest := copyIn(t, dir, Options{Exclude: []string{"left.key"}})
	want(t, sh(t, guest, `grep -rl SECRET . || true`), "")
}

// hostLFS is Git LFS where that is installed, and otherwise the guest's script.
func hostLFS() string {
	if _, err := exec.LookPath("git-lfs"); err == nil {
		return `git lfs install --local >/dev/null`
	}
	return `mkdir .git/glovebox; cat > .git/glovebox/filter <<'EOF'` + "\n" + filterScript + `EOF
		for way in clean smudge; do git config filter.lfs.$way "sh .git/glovebox/filter $way lfs"; done`
}

func TestLFSFileStaysCleanAndItsChangeApplies(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q; `+hostLFS()+`
		mkdir app; echo '*.bin filter=lfs diff=lfs merge=lfs -text' > .gitattributes; printf 'big\0data' > app/a.bin; echo text | tee text > app/text
		git add .; git commit -qm one`)
	for folder, file := range map[string]string{"": "app/a.bin", "/app": "a.bin"} {
		s, guest := copyIn(t, dir+folder, Options{})
		want(t, sh(t, guest, "f="+file+"; "+harmless), "text")
		want(t, sh(t, guest, `printf 'other\0data' > `+file+`; git commit -qam edit; git show HEAD:`+file),
			sh(t, dir, `git show $(printf 'other\0data' | git hash-object -w --stdin --path x.bin)`))
		saved := save(t, s, guest)
		want(t, sh(t, saved.Dir, `find .git/lfs/objects -type f | wc -l; find .git -name filter`), "2")
		want(t, sh(t, dir+folder, `git apply `+saved.Patch+` 2>/dev/null; cat `+file+`; git checkout -q .`), "other\x00data")
	}
}

package diff

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/gitpath"
	it "glovebox/internal/imagetest"
	"glovebox/internal/must"
	"glovebox/proto/filetar"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

func sourceOf(archive []byte) *Source {
	return &Source{Dir: "/workspace", Open: func(context.Context, guestv1.ScanDetail, [][]byte) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive)), nil
	}}
}

func compare(t *testing.T, before, after []byte) (patch string, result *Result, err error) {
	var b strings.Builder
	result, err = Write(t.Context(), &b, Request{
		Baseline: []*Source{sourceOf(before)}, Current: sourceOf(after), Scratch: must.TempFile(t, nil), CheckSpace: func(int64) error { return nil },
	})
	return b.String(), result, err
}

func sh(t *testing.T, dir, stdin, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + dir}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%.3000s", script, err, out, stdin)
	}
	return string(out)
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomContents(r *rand.Rand) string {
	var b strings.Builder
	for range pick(r, 0, 1, 5, 40) {
		b.WriteString(pick(r, "\n", "}\n", "-- a\n", "++ b\n", "@@ -1 +1 @@\n", "crlf\r\n", "\xff\n", `\ No newline`+"\n", fmt.Sprintln(r.IntN(30))))
	}
	return b.String() + pick(r, "", "", "", "no end", "\x00binary")
}

// randomTrees returns a tree, and one that shares some of its files and lines.
func randomTrees(r *rand.Rand) (trees [2][]it.Entry) {
	for _, name := range []string{"a", "with space", " edges ", "tab\tand\nline", `q"uo\te`, "\xff", "é", "-dash", "b/x y b/z", "deep/er/file"} {
		common := randomContents(r)
		for side := range trees {
			file := it.File(name, pick(r, common, common+randomContents(r), randomContents(r)+common)).With(pick[int64](r, 0o644, 0o644, 0o755), 0, 0)
			if r.IntN(5) > 0 {
				trees[side] = append(trees[side], pick(r, file, file, file, it.Symlink(name, pick(r, "..", "/etc/passwd")), it.File(name+"/inside", common)))
			}
		}
	}
	return trees
}

func TestPatchTurnsAnyTreeIntoAnyOther(t *testing.T) {
	const describe = `describe() (cd $1; find . ! -type d -printf '%y %m %p %l\n' -type f -exec cksum {} + | sort); `
	for seed := range uint64(25) {
		trees, dir := randomTrees(rand.New(rand.NewPCG(seed, 0))), t.TempDir()
		before, after := it.Tar(t, trees[0]...), it.Tar(t, trees[1]...)
		sh(t, dir, string(before), `mkdir before; tar -xC before`)
		sh(t, dir, string(after), `mkdir after; tar -xC after`)
		patch, _, err := compare(t, before, after)
		if err != nil {
			t.Fatal(err)
		}
		sh(t, dir, patch, describe+`(cd before; git apply --whitespace=nowarn); describe before > got; describe after | diff - got`)
	}
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	lines := []string{"*.log", "!keep.log", "/a", "b/", "!b", "a/**", "!a/b", "**/c", "a/**/x.log", "[!a]", "*", "!*/", `\#x`, "#x", "c  ", "b/*", "!/b/c", "?.log\r"}
	var names []string
	for _, dir := range []string{"", "a/", "b/", "a/b/", "b/c/", "a/b/c/"} {
		names = append(names, dir+"x.log", dir+"keep.log", dir+"#x", dir+"d")
	}
	for seed := range uint64(40) {
		r, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		var tree []it.Entry
		for _, name := range []string{".git/info/exclude", ".gitignore", "a/.gitignore"} {
			tree = append(tree, it.File(name, pick(r, lines...)+"\n"+pick(r, lines...)+"\n"+pick(r, lines...)))
		}
		before := it.Tar(t, tree...)
		for _, name := range names {
			tree = append(tree, it.File(name, ""))
		}
		after := it.Tar(t, tree...)
		_, result, err := compare(t, before, after)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, f := range result.Files {
			got = append(got, f.Path)
		}
		want := strings.Fields(sh(t, dir, string(after), `tar -x; git init -q --template=; git ls-files -o --exclude-standard -x .gitignore | grep -v gitignore || true`))
		if !slices.Equal(got, want) {
			t.Errorf("seed %d, with %q, %q and %q:\n got %q\nwant %q", seed, tree[0].Body, tree[1].Body, tree[2].Body, got, want)
		}
	}
}

func hostileArchive(t testing.TB) []byte {
	skipped := it.Entry{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{filetar.RecordSkipped: "closed"}}}
	return it.Tar(t, it.File("work", "work\n"), skipped, it.File("../out", "x"), it.File("/etc/out", "x"),
		it.File(".git/hooks/post-checkout", "x"), it.File(".git/config", "x"), it.File("sub/.git", "gitdir: /"), it.File(".GIT/config", "x"), it.File("git~1/config", "x"),
		it.Symlink("up", ".."), it.File("up/out", "x"), it.Symlink(".gitmodules", "/etc/passwd"), it.File(strings.Repeat("d/", 300)+"x", "x"),
		it.File("bare/HEAD", "x"), it.File("bare/objects/x", "x"), it.File("bare/refs/x", "x"), it.File("bare/config", "x"), it.File("bare/hooks/x", "x"), it.File("bare/index", "x"))
}

func TestHostileTreeGivesAPatchThatAppliesAndIsHarmless(t *testing.T) {
	before, dir := it.Tar(t, it.File("closed/file", "not deleted")), t.TempDir()
	patch, _, err := compare(t, before, hostileArchive(t))
	if err != nil {
		t.Fatal(err)
	}
	sh(t, dir, string(before), `mkdir in; tar -xC in`)
	got := strings.Fields(sh(t, dir, patch, `(cd in; git apply); find . ! -type d | sort`))
	if want := []string{"./in/bare/HEAD", "./in/bare/objects/x", "./in/bare/refs/x", "./in/closed/file", "./in/up", "./in/work"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzWrite(f *testing.F) {
	f.Add(hostileArchive(f), it.Tar(f, it.File(".gitignore", "a/**/b\n!c"), it.File("work", "old\n"), it.Link("twin", "work")))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		for _, sides := range [][2][]byte{{a, b}, {b, a}} {
			_, result, err := compare(t, sides[0], sides[1])
			if err != nil {
				continue
			}
			for _, f := range result.Files {
				if f.Omitted == "" && (!filepath.IsLocal(f.Path) || !gitpath.InWorkTree(f.Path)) {
					t.Errorf("%q is in the patch", f.Path)
				}
			}
		}
	})
}

package workspace

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func hostileArchives(t testing.TB, outside string) map[string][]byte {
	const reg, dir, sym, hard = tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink
	archives := map[string][]byte{}
	for name, members := range map[string][]member{
		"dots":             {{reg, "../victim", "x", 0}, {reg, "a/../../new", "x", 0}, {dir, "..", "", 0o777}},
		"absolute":         {{reg, outside + "/victim", "x", 0}},
		"through a link":   {{sym, "l", "..", 0}, {reg, "l/victim", "x", 0}, {reg, "l/new", "x", 0}, {dir, "l", "", 0o777}},
		"over a link":      {{sym, "l", "../victim", 0}, {reg, "l", "x", 0}, {sym, "m", "../new", 0}, {reg, "m", "x", 0}},
		"link into .git":   {{dir, ".git", "", 0}, {sym, "l", ".git", 0}, {reg, "l/config", "x", 0}, {sym, ".git/refs", "..", 0}},
		"hard links":       {{hard, "a", "../victim", 0}, {hard, "b", outside + "/victim", 0}, {sym, "l", "../victim", 0}, {hard, "c", "l", 0}},
		"hard link in git": {{reg, "a", "x", 0}, {hard, ".git/config", "a", 0}, {hard, ".git/hooks/pre-commit", "a", 0}, {hard, "b/.git", "a", 0}},
		"devices":          {{tar.TypeChar, "c", "", 0}, {tar.TypeBlock, "b", "", 0}, {tar.TypeFifo, "f", "", 0}},
		"set-id":           {{reg, "u", "x", 0o4755}, {reg, "g", "x", 0o2755}, {dir, "d", "", 0o3777}, {dir, ".", "", 0o777}},
		"aliases":          {{reg, ".Git/config", "x", 0}, {reg, ".g\u200cit/config", "x", 0}, {reg, "GIT~1/config", "x", 0}, {reg, ".git /config", "x", 0}, {reg, ".git/CONFIG", "x", 0}},
		"too big":          {{reg, "a", strings.Repeat("x", 40<<10), 0}, {reg, "b", strings.Repeat("x", 40<<10), 0}},
		"too deep":         {{reg, strings.Repeat("d/", 300) + "x", "x", 0}, {reg, strings.Repeat("n", 300), "x", 0}},
	} {
		archives[name] = archiveOf(t, append([]member{{reg, "first", "work", 0}}, append(members, member{sym, "last", "first", 0})...)...)
	}
	return archives
}

// extractAndCheck asserts what holds for any bytes at all.
func extractAndCheck(t *testing.T, outside string, archive []byte) (string, error) {
	const limit = 64 << 10
	out := outside + "/out"
	must(t, os.RemoveAll(out))
	must(t, os.Mkdir(out, 0o700))
	must(t, os.WriteFile(outside+"/victim", []byte("mine"), 0o600))
	_, extractErr := Extract(User{}, out, bytes.NewReader(archive), limit)

	entries, _ := os.ReadDir(outside)
	victim, _ := os.ReadFile(outside + "/victim")
	info, err := os.Stat(outside + "/victim")
	must(t, err)
	if len(entries) != 2 || string(victim) != "mine" || info.Mode() != 0o600 || info.Sys().(*syscall.Stat_t).Nlink != 1 {
		t.Errorf("something changed outside: %v %q", entries, victim)
	}
	sizes := map[uint64]int64{}
	must(t, filepath.Walk(out, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return nil
		}
		if info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 || name == out && info.Mode().Perm() != 0o700 {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
		lower := strings.ToLower(name)
		if strings.HasSuffix(lower, "/.git") && (!info.IsDir() || info.Name() != ".git") || strings.Contains(lower, "/.git/hooks") ||
			strings.HasSuffix(lower, "/.git/config") && !strings.HasPrefix(readSmall(name), "[core]\n\trepositoryformatversion = 1\n[extensions]") {
			t.Errorf("%s was written", name)
		}
		if info.Mode().IsRegular() {
			sizes[info.Sys().(*syscall.Stat_t).Ino] = info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	}))
	var total int64
	for _, size := range sizes {
		total += size
	}
	if total > limit {
		t.Errorf("%d bytes were written", total)
	}
	return out, extractErr
}

func TestHostileArchives(t *testing.T) {
	outside := t.TempDir()
	for name, archive := range hostileArchives(t, outside) {
		t.Run(name, func(t *testing.T) {
			out, err := extractAndCheck(t, outside, archive)
			must(t, err)
			// One bad entry does not cost the work around it.
			want(t, sh(t, out, `cat last; find . -iname config`), "work")
		})
	}
}

func TestTerabyteOfHolesCostsNoTime(t *testing.T) {
	guest := t.TempDir()
	sh(t, guest, `truncate -s 1T bomb; echo work > work`)
	for _, format := range []string{"gnu", "posix"} {
		sh(t, guest, `tar -cSf archive --format=`+format+` bomb work`)
		archive, err := os.ReadFile(guest + "/archive")
		must(t, err)
		out, err := extractAndCheck(t, t.TempDir(), archive)
		must(t, err)
		want(t, listing(t, out), "work")
	}
}

type endless []byte

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, *e)
	*e = append((*e)[n:], (*e)[:n]...)
	return n, nil
}

func TestEndlessArchiveEnds(t *testing.T) {
	header := endless(archiveOf(t, member{tar.TypeDir, "d", "", 0})[:512])
	_, err := Extract(User{}, t.TempDir(), &header, 1<<20)
	if err == nil || !strings.Contains(err.Error(), "larger than the session's disk") {
		t.Fatal(err)
	}
}

func FuzzExtract(f *testing.F) {
	outside := f.TempDir()
	for _, archive := range hostileArchives(f, outside) {
		f.Add(archive)
	}
	f.Fuzz(func(t *testing.T, archive []byte) { _, _ = extractAndCheck(t, outside, archive) })
}

// FuzzEntries gets past the header checksums that stop most of FuzzExtract's inputs.
func FuzzEntries(f *testing.F) {
	outside := f.TempDir()
	f.Add("2l ..\n0l/victim x\n1h l\n5.git\n0.git/config x\n0d/HEAD x\n5d/refs\n5d/objects\n0d/index x\n0s/.git gitdir: ../.git/modules/s")
	f.Fuzz(func(t *testing.T, script string) {
		var members []member
		for line := range strings.SplitSeq(script, "\n") {
			name, data, _ := strings.Cut(line, " ")
			if name = strings.TrimRight(name, "/"); len(name) > 1 && !strings.ContainsRune(line, 0) {
				members = append(members, member{'0' + name[0]%8, name[1:], data, 0o6000})
			}
		}
		_, _ = extractAndCheck(t, outside, archiveOf(t, members...))
	})
}

func FuzzCleanIndex(f *testing.F) {
	dir := f.TempDir()
	for _, version := range []string{"3", "4"} {
		sh(f, dir, `git init -q; mkdir -p d; touch a d/b d/c; git add a d/b; git add -N d/c; git write-tree; git update-index --index-version `+version)
		index, err := os.ReadFile(dir + "/.git/index")
		must(f, err)
		if cleanIndex(index, false) == nil {
			f.Fatalf("git's own index of version %s was refused", version)
		}
		f.Add(index)
	}
	f.Fuzz(func(t *testing.T, index []byte) {
		if cleaned := cleanIndex(index, false); cleaned != nil && !bytes.Equal(cleanIndex(cleaned, false), cleaned) {
			t.Error("a cleaned index is not clean")
		}
	})
}

package workspace

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"glovebox/internal/gitpath"
)

// gitData matches what is kept of a git directory: history and state, and nothing
// that names a program or another directory. A rebase's to-do list names programs.
const gitData = `(HEAD|(ORIG|MERGE|CHERRY_PICK|REVERT)_HEAD|MERGE_(MSG|MODE)|index|packed-refs|shallow|info(/exclude)?` +
	`|objects(/([0-9a-f]{2}(/[0-9a-f]+)?|pack(/[^/]+\.(pack|idx|promisor))?))?|lfs|(refs|logs|reftable|lfs/objects)(/.+)?)`

var (
	keptInGit    = regexp.MustCompile(`^(modules/.+/)?` + gitData + `$`)
	notableInGit = regexp.MustCompile(`(?i)(^|/)(hooks/[^/.]+|commondir|alternates|git-rebase-todo)$`)
	// openInGit matches the directories in which a file of any name is kept.
	openInGit = regexp.MustCompile(`/(refs|logs|reftable|lfs|objects)/`)

	sha256Setting   = regexp.MustCompile(`(?im)^\s*objectformat\s*=\s*"?sha256`)
	reftableSetting = regexp.MustCompile(`(?im)^\s*refstorage\s*=\s*"?reftable`)
)

// gitState is what was learned from the git files that were dropped.
type gitState struct {
	// formats maps a git directory to the only settings that it cannot be read without.
	formats map[string]string
	// pointers maps a .git file to the submodule's git directory that it named.
	pointers map[string]string
}

// screenGit refuses an entry through which git would run or read what the guest chose.
func (x *extractor) screenGit(name string, h *tar.Header, contents io.Reader) error {
	seen := false
	for part := range strings.SplitSeq(name, "/") {
		if gitpath.MeansDotGit(part) && (part != ".git" || seen) {
			return refusal("its name could pass for .git")
		}
		seen = seen || part == ".git"
	}
	rest, ok := gitpath.InGit(name)
	switch {
	case !ok, rest == "" && h.Typeflag == tar.TypeDir:
		return nil
	case rest == "":
		x.git.notePointer(name, contents)
		return refusal("it would send git to another directory")
	case h.Typeflag == tar.TypeSymlink:
		return refusal("a link inside .git")
	case keptInGit.MatchString(rest):
		return nil
	case path.Base(rest) == "config":
		x.git.noteFormat(path.Dir(name), contents)
	case notableInGit.MatchString(rest):
		return refusal(gitpath.ReasonObeyed)
	}
	return refusal("")
}

func (g *gitState) notePointer(name string, contents io.Reader) {
	data, _ := io.ReadAll(io.LimitReader(contents, maxPath))
	target, ok := strings.CutPrefix(strings.TrimSpace(string(data)), "gitdir: ")
	target = path.Join(path.Dir(name), target)
	rest, _ := gitpath.InGit(target)
	if ok && strings.HasPrefix(rest, "modules/") && !openInGit.MatchString(rest+"/") && len(g.pointers) < maxOmissions {
		if g.pointers == nil {
			g.pointers = map[string]string{}
		}
		g.pointers[name] = target
	}
}

func (g *gitState) noteFormat(gitDir string, contents io.Reader) {
	data, _ := io.ReadAll(io.LimitReader(contents, 64<<10))
	var settings string
	if sha256Setting.Match(data) {
		settings += "\tobjectformat = sha256\n"
	}
	if reftableSetting.Match(data) {
		settings += "\trefstorage = reftable\n"
	}
	if settings != "" && len(g.formats) < maxOmissions {
		if g.formats == nil {
			g.formats = map[string]string{}
		}
		g.formats[gitDir] = "[core]\n\trepositoryformatversion = 1\n[extensions]\n" + settings
	}
}

// disarmGit does what needs the whole tree. Git takes any directory that has HEAD,
// objects and refs for a repository, whatever its name, and obeys its config.
func (x *extractor) disarmGit() error {
	repositories := gitpath.Repositories{}
	for name := range x.files {
		repositories.Add(name)
	}
	for name := range x.dirs {
		repositories.Add(name)
	}
	for name, record := range x.files {
		var err error
		switch dir := path.Dir(name); {
		case repositories.Obeys(name):
			if own := x.ownSettings[name]; own == "" || record.symlink || own != fingerprint(x.root, name) {
				err = x.remove(name, gitpath.ReasonObeyed)
			}
		case path.Base(name) == "index" && (repositories.Has(dir) || path.Base(dir) == ".git"):
			err = x.cleanIndex(name, record)
		}
		if err != nil {
			return err
		}
	}
	for dir, config := range x.git.formats {
		if repositories.Has(dir) {
			if err := x.create(dir+"/config", []byte(config)); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
	x.embedSubmodules(repositories.Has)
	return nil
}

// fingerprint stands for a file's contents and whether it can be run. It is empty
// for a file too large to be a setting or a hook.
func fingerprint(root *os.Root, name string) string {
	info, err := root.Lstat(name)
	if err != nil || info.Size() > 1<<20 {
		return ""
	}
	data, err := root.ReadFile(name)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%o %x", info.Mode()&0o100, sha256.Sum256(data))
}

func (x *extractor) remove(name, reason string) error {
	delete(x.files, name)
	x.drop(name, reason, false)
	return x.root.Remove(name)
}

func (x *extractor) create(name string, data []byte) error {
	f, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

func (x *extractor) cleanIndex(name string, record file) error {
	var cleaned []byte
	if !record.symlink && record.size <= maxNameBytes {
		data, err := x.root.ReadFile(name)
		if err != nil {
			return err
		}
		cleaned = cleanIndex(data, strings.Contains(x.git.formats[path.Dir(name)], "sha256"))
	}
	if cleaned == nil {
		return x.remove(name, "it is unsafe or of an unknown form; `git reset` makes a new one")
	}
	// A new file, since the old one may be hard-linked.
	if err := x.root.Remove(name); err != nil {
		return err
	}
	return x.create(name, cleaned)
}

// embedSubmodules moves each submodule's git directory to where its .git file
// was. The innermost go first, while their paths still hold.
func (x *extractor) embedSubmodules(isGitDir func(string) bool) {
	names := slices.SortedFunc(maps.Keys(x.git.pointers), func(a, b string) int {
		return cmp.Compare(len(x.git.pointers[b]), len(x.git.pointers[a]))
	})
	for _, name := range names {
		target := x.git.pointers[name]
		if _, ok := x.dirs[path.Dir(name)]; ok && isGitDir(target) && x.root.Rename(target, name) == nil {
			x.Dropped = slices.DeleteFunc(x.Dropped, func(o Omission) bool { return o.Path == name })
		}
	}
}

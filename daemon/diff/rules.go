package diff

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"glovebox/internal/gitignore"
	"glovebox/internal/gitpath"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// maxRuleBytes bounds the ignore files that are read. Any others are passed over,
// which can only add to a patch.
const maxRuleBytes = 2 << 20

// maxOptions bounds the patterns and files of one import.
const maxOptions = 10_000

// rules say which new files are no work. They are the baseline's, so a guest can
// neither hide a file from the patch nor plant one where `git status` would not show it.
type rules struct {
	// files holds each .gitignore and .git/info/exclude by its path.
	files     map[string]gitignore.Patterns
	workTrees map[string]bool
	imports   []importRules
	// lastDir is the last file's directory, which is usually the next one's too.
	lastDir        string
	lastDirIgnored bool
}

// importRules are one import's DiffOptions.
type importRules struct {
	dir, prefix      string
	exclude, include gitignore.Patterns
	outer            []outerFile
}

type outerFile struct {
	dir string
	gitignore.Patterns
}

func loadRules(ctx context.Context, t *tree, sources []*Source) (*rules, error) {
	r := &rules{files: map[string]gitignore.Patterns{}, workTrees: t.workTrees}
	room := int64(maxRuleBytes)
	take := func(size int64) bool {
		if size > room {
			return false
		}
		room -= size
		return true
	}
	for _, s := range sources {
		i := importRules{dir: s.Dir, prefix: string(s.Options.GetRepositoryPrefix())}
		// CheckOptions has passed these.
		i.exclude, _ = gitignore.Parse(s.Options.GetExclude()...)
		i.include, _ = gitignore.Parse(s.Options.GetInclude()...)
		for _, f := range s.Options.GetIgnoreFiles() {
			if take(int64(len(f.GetText()))) {
				i.outer = append(i.outer, outerFile{path.Join("/", string(f.GetDir())), gitignore.ParseFile(string(f.GetText()))})
			}
		}
		r.imports = append(r.imports, i)
	}
	names := map[*file]string{}
	var wanted []*file
	for name, f := range t.files {
		if f.isRegular() && f.size <= maxRuleBytes && (path.Base(name) == ".gitignore" || strings.HasSuffix(name, "/.git/info/exclude")) {
			names[f], wanted = name, append(wanted, f)
		}
	}
	return r, read(ctx, guestv1.ScanDetail_SCAN_DETAIL_UNSPECIFIED, wanted, func(e entry, files []*file) error {
		if !take(e.header.Size) {
			return nil
		}
		text, err := io.ReadAll(e.contents)
		patterns := gitignore.ParseFile(string(text))
		for _, f := range files {
			r.files[names[f]] = patterns
		}
		return err
	})
}

func (r *rules) ignore(name string) bool {
	included := false
	for _, i := range r.imports {
		if rest, inside := below(i.dir, name); inside {
			if i.exclude.MatchWithin(rest) {
				return true
			}
			included = included || i.include.MatchWithin(rest)
		}
	}
	if dir := path.Dir(name); dir != r.lastDir {
		r.lastDir, r.lastDirIgnored = dir, false
		for ; dir != "/" && !r.workTrees[dir] && !r.lastDirIgnored; dir = path.Dir(dir) {
			r.lastDirIgnored = r.decide(dir, true)
		}
	}
	return !included && (r.lastDirIgnored || r.decide(name, false))
}

// decide asks the nearest rules first, as git does.
func (r *rules) decide(name string, isDir bool) bool {
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		for _, file := range []string{"/.gitignore", "/.git/info/exclude"} {
			if ignored, matched := r.files[dir+file].Decide(name[len(dir)+1:], isDir); matched {
				return ignored
			}
		}
		if r.workTrees[dir] {
			break
		}
	}
	for _, i := range r.imports {
		rest, inside := below(i.dir, name)
		for _, f := range slices.Backward(i.outer) {
			if fromFile, applies := below(f.dir, "/"+i.prefix+rest); inside && applies {
				if ignored, matched := f.Decide(fromFile, isDir); matched {
					return ignored
				}
			}
		}
	}
	return false
}

// CheckOptions refuses options that no comparison could use.
func CheckOptions(o *v1.DiffOptions) error {
	if size := proto.Size(o); size > maxRuleBytes || len(o.GetExclude())+len(o.GetInclude())+len(o.GetIgnoreFiles()) > maxOptions {
		return fmt.Errorf("diff_options may have %d MiB, in %d patterns and files", maxRuleBytes>>20, maxOptions)
	}
	if prefix := string(o.GetRepositoryPrefix()); prefix != "" {
		if dir, slash := strings.CutSuffix(prefix, "/"); !slash || !gitpath.InWorkTree(dir) || len(dir) > maxPath || strings.Contains(dir, "\x00") {
			return fmt.Errorf(`the repository_prefix %.200q is no directory of a working tree: write it like "app/"`, prefix)
		}
	}
	_, err := gitignore.Parse(slices.Concat(o.GetExclude(), o.GetInclude())...)
	return err
}

package workspace

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"glovebox/internal/gitignore"
	"glovebox/internal/gitpath"
)

// What goes in of a git directory. Hooks, settings, and the directories of other
// worktrees and of submodules do not; each submodule gets its own .git directory.
var (
	commonParts   = []string{"objects", "refs", "packed-refs", "shallow", "logs/refs", "info/exclude", "info/attributes", "lfs/objects"}
	worktreeParts = []string{"HEAD", "index", "sharedindex.*", "*_HEAD", "MERGE_*", "logs/HEAD", "info/sparse-checkout", "rebase-merge", "rebase-apply", "sequencer"}
	// textWithURLs are the files in which git notes where it fetched from.
	textWithURLs = regexp.MustCompile(`^(logs/|FETCH_HEAD$|MERGE_MSG$|objects/pack/.*\.promisor$)`)
	secretText   = regexp.MustCompile(`(?i)extraheader|\[credential`)
)

// repository adds a self-contained .git directory for r, if there is an r.
func (p *packer) repository(r *repository) error {
	if r == nil {
		return nil
	}
	to := path.Join(r.at, ".git")
	if p.exclude.Match(to, true) {
		p.leaveOut(to, ReasonExcluded)
		return nil
	}
	if r.standIn {
		return nil
	}
	from, settings := r, r.settings
	if r.prefix != "" {
		var err error
		if from, err = p.snapshot(r); err != nil {
			return err
		}
		settings = from.settings
		p.leaveOut(to, "the history of "+r.workTree+", which holds other directories too; one commit stands for HEAD")
	}
	config, secrets, others := guestConfig(settings)
	if len(secrets) > 0 {
		p.leaveOut(to+"/config", "credentials in "+strings.Join(secrets, ", "))
	}
	if len(others) > 0 {
		p.leaveOut(to+"/config", "host settings "+strings.Join(others, ", "))
	}
	for _, dir := range []string{to, to + "/objects", to + "/refs"} {
		p.held = append(p.held, &tar.Header{Name: dir + "/", Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Now()})
	}
	filters, err := p.filters(r, from, to)
	if err != nil {
		return err
	}
	if err := p.addText(to+"/config", config+filters); err != nil {
		return err
	}
	return p.gitContents(from, to)
}

func (p *packer) gitContents(r *repository, to string) error {
	common, own := slices.Clone(commonParts), slices.Clone(worktreeParts)
	without := func(parts []string, names ...string) []string {
		return slices.DeleteFunc(parts, func(part string) bool { return slices.Contains(names, part) })
	}
	// Objects that are borrowed from another repository are packed, so that only this one's go in.
	if readSmall(filepath.Join(r.commonDir, "objects/info/alternates")) != "" {
		packed, err := p.scratchGit(p.ctx)
		if err != nil {
			return err
		}
		if _, err := r.output(p.ctx, "", "pack-objects", "-q", "--all", "--reflog", "--indexed-objects", packed.gitDir+"/objects/pack/pack"); err != nil {
			return err
		}
		if err := p.gitParts(packed.gitDir, to, []string{"objects"}); err != nil {
			return err
		}
		common = without(common, "objects")
	}
	// A reftable holds reflogs that cannot be scrubbed, so its refs go in as text.
	if _, err := os.Lstat(filepath.Join(r.commonDir, "reftable")); err == nil {
		if err := p.refsAsText(r, to); err != nil {
			return err
		}
		common, own = without(common, "refs", "packed-refs"), without(own, "HEAD")
	}
	if err := p.gitParts(r.commonDir, to, common); err != nil {
		return err
	}
	return p.gitParts(r.gitDir, to, own)
}

func (p *packer) refsAsText(r *repository, to string) error {
	refs, err := r.output(p.ctx, "", "for-each-ref", "--format=%(objectname) %(refname)")
	if err != nil {
		return err
	}
	head, err := r.output(p.ctx, "", "symbolic-ref", "HEAD")
	if err == nil {
		head = "ref: " + head
	} else if head, err = r.output(p.ctx, "", "rev-parse", "HEAD"); err != nil {
		return err
	}
	if refs != "" {
		refs += "\n"
	}
	return errors.Join(p.addText(to+"/packed-refs", refs), p.addText(to+"/HEAD", head+"\n"))
}

// gitParts copies the regular files that parts name or hold.
func (p *packer) gitParts(gitDir, to string, parts []string) error {
	root, err := os.OpenRoot(gitDir)
	if err != nil {
		return err
	}
	defer root.Close()
	wanted := gitignore.ParseFile("/" + strings.Join(parts, "\n/"))
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return errors.Join(err, p.ctx.Err())
		}
		switch keep := wanted.MatchWithin(name); {
		case entry.IsDir() && (name == "objects/info" || !keep && !wanted.ReachInto(name)):
			return fs.SkipDir
		case entry.IsDir() && name != "objects" && name != "refs":
			return p.tar.WriteHeader(&tar.Header{Name: to + "/" + name + "/", Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Now()})
		case !keep || !entry.Type().IsRegular() || strings.HasSuffix(name, ".lock"):
			return nil
		case !textWithURLs.MatchString(name):
			return p.copy(root, name, to+"/"+name)
		}
		data, err := root.ReadFile(name)
		if err != nil {
			return err
		}
		text := scrubURLs(string(data))
		if text != string(data) {
			p.leaveOut(to+"/"+name, "credentials in URLs")
		}
		return p.addText(to+"/"+name, text)
	})
}

func (p *packer) addText(name, text string) error {
	if err := p.add(&tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(text)), ModTime: time.Now()}, nil); err != nil {
		return err
	}
	_, err := io.WriteString(p.tar, text)
	return err
}

// snapshot makes a repository whose one commit is a subdirectory as HEAD has it.
func (p *packer) snapshot(r *repository) (*repository, error) {
	made := &repository{}
	options := []string{"--initial-branch=main"}
	for _, s := range r.settings {
		if s.local && s.key == "extensions.objectformat" {
			options = append(options, "--object-format="+s.value)
		} else if !personalSettings.MatchString(s.key) {
			continue
		}
		made.settings = append(made.settings, s)
	}
	var err error
	if made.git, err = p.scratchGit(p.ctx, options...); err != nil {
		return nil, err
	}
	made.commonDir = made.gitDir
	if err := os.MkdirAll(made.gitDir+"/info", 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(made.gitDir+"/info/exclude", inheritedRules(r), 0o644); err != nil {
		return nil, err
	}
	tree, err := r.output(p.ctx, "", "rev-parse", "--verify", "--quiet", "HEAD:"+r.prefix)
	if err != nil {
		// Nothing of the directory is committed yet.
		return made, p.ctx.Err()
	}
	g := made.git
	g.env = slices.Concat(g.env, []string{"GIT_ALTERNATE_OBJECT_DIRECTORIES=" + gitpath.ForceQuote(r.commonDir+"/objects"),
		"GIT_AUTHOR_NAME=Glovebox", "GIT_AUTHOR_EMAIL=glovebox@localhost", "GIT_COMMITTER_NAME=Glovebox", "GIT_COMMITTER_EMAIL=glovebox@localhost"})
	commit, err := g.output(p.ctx, "Start from "+r.prefix+" at HEAD\n", "commit-tree", tree)
	if err != nil {
		return nil, err
	}
	for _, args := range [][]string{
		{"update-ref", "HEAD", commit},
		{"read-tree", commit},
		{"pack-objects", "-q", "--all", "--missing=allow-any", g.gitDir + "/objects/pack/pack"},
	} {
		if _, err := g.output(p.ctx, "", args...); err != nil {
			return nil, err
		}
	}
	return made, nil
}

// inheritedRules are the ignore rules above a subdirectory that hold at any depth.
func inheritedRules(r *repository) (rules []byte) {
	for dir := r.dir; dir != r.workTree; {
		dir = filepath.Dir(dir)
		var own []byte
		for line := range strings.Lines(readSmall(filepath.Join(dir, ".gitignore"))) {
			line = strings.TrimSpace(line)
			if !strings.Contains(strings.TrimSuffix(strings.TrimPrefix(line, "**/"), "/"), "/") && !strings.HasPrefix(line, "#") {
				own = append(own, line+"\n"...)
			}
		}
		rules = append(own, rules...)
	}
	return rules
}

// isBareSecret reports whether base, among the names of a directory, is a file of
// a bare repository that holds credentials.
func isBareSecret(root *os.Root, names []string, base string) bool {
	if base != "config" && base != "FETCH_HEAD" || !slices.Contains(names, "HEAD") || !slices.Contains(names, "objects") {
		return false
	}
	text := readSmall(filepath.Join(root.Name(), base))
	return scrubURLs(text) != text || secretText.MatchString(text)
}

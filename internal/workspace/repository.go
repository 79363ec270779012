package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A repository is a git working tree that holds, or is part of, the workspace.
type repository struct {
	git
	// commonDir holds the objects and refs. It differs from gitDir in a linked worktree.
	commonDir string
	// at is the repository's directory within the workspace, "." at the top.
	at string
	// prefix is the workspace's directory within the repository, such as "app/".
	prefix   string
	settings []setting
	// ignored holds paths within the workspace.
	ignored map[string]bool
	// standIn is true when an empty repository replaces one that cannot be used.
	standIn bool
}

// topRepository returns the repository of the workspace's own directory, or nil.
func (s *Source) topRepository(ctx context.Context) (_ *repository, err error) {
	if !s.searched {
		s.top, err = s.findTopRepository(ctx)
		s.searched = err == nil
	}
	return s.top, err
}

func (s *Source) findTopRepository(ctx context.Context) (*repository, error) {
	own, err := os.Stat(s.dir)
	if err != nil {
		return nil, err
	}
	for top := s.dir; ; top = filepath.Dir(top) {
		info, err := os.Lstat(filepath.Join(top, ".git"))
		if err == nil && top == s.dir {
			return s.openRepository(ctx, top, ".")
		}
		// As git does, pass over a repository that someone else put above the directory.
		if err == nil && (owner(info) == owner(own) || int(owner(info)) == os.Geteuid()) {
			r, err := s.openRepository(ctx, top, ".")
			// A directory that is ignored as a whole is no part of the repository.
			if err != nil || r.ignored["."] {
				return nil, err
			}
			return r, nil
		}
		if top == "/" {
			return nil, nil
		}
	}
}

func owner(info os.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

// openRepository opens the working tree at the host's directory top. Where its
// .git cannot be used, an empty one stands in, so that .gitignore still holds.
func (s *Source) openRepository(ctx context.Context, top, at string) (*repository, error) {
	if err := needGit("to tell which files of " + top + " are ignored"); err != nil {
		return nil, err
	}
	r := &repository{git: git{user: s.user, workTree: top, dir: filepath.Join(s.dir, at)}, at: at}
	if r.dir != top {
		r.prefix = strings.TrimPrefix(r.dir[len(top):], "/") + "/"
	}
	err := r.locate(s.dir)
	if err == nil {
		err = r.load(ctx)
	}
	if err == nil || ctx.Err() != nil {
		return r, err
	}
	s.leaveOut(path.Join(at, ".git"), err.Error())
	empty, err := s.scratchGit(ctx)
	if err != nil {
		return nil, err
	}
	r.gitDir, r.commonDir, r.standIn = empty.gitDir, empty.gitDir, true
	return r, r.load(ctx)
}

// locate follows .git. A pointer out of the workspace is believed only when
// its target points back, or any directory could name any repository of the user's.
func (r *repository) locate(workspace string) (err error) {
	dotGit := filepath.Join(r.workTree, ".git")
	if r.gitDir, err = filepath.EvalSymlinks(dotGit); err != nil {
		return err
	}
	if target := readPointer(dotGit, "gitdir: "); target != "" {
		r.gitDir = target
	}
	r.commonDir = r.gitDir
	if common := readPointer(filepath.Join(r.gitDir, "commondir"), ""); common != "" {
		r.commonDir = common
		if filepath.Dir(r.gitDir) != filepath.Join(common, "worktrees") {
			return errors.New("its commondir names another repository")
		}
	}
	switch {
	case r.gitDir == dotGit, within(workspace, r.gitDir) && within(workspace, r.commonDir):
	case readPointer(filepath.Join(r.gitDir, "gitdir"), "") == dotGit:
	case r.commonDir == r.gitDir && configuredWorkTree(r.gitDir) == r.workTree:
	default:
		return errors.New("it names a repository that does not name it back; try `git worktree repair`")
	}
	return nil
}

func within(dir, name string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// readSmall returns the start of a regular file, or nothing.
func readSmall(name string) string {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(f, 1<<20))
	return string(data)
}

// readPointer resolves the path that a one-line file holds after a prefix.
func readPointer(name, prefix string) string {
	target, ok := strings.CutPrefix(strings.TrimRight(readSmall(name), "\r\n"), prefix)
	if !ok || target == "" {
		return ""
	}
	return resolve(filepath.Dir(name), target)
}

func resolve(dir, target string) string {
	if !filepath.IsAbs(target) {
		target = filepath.Join(dir, target)
	}
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		return resolved
	}
	return target
}

// configuredWorkTree is how a submodule's git directory points back.
func configuredWorkTree(gitDir string) string {
	for line := range strings.Lines(readSmall(filepath.Join(gitDir, "config"))) {
		if target, ok := strings.CutPrefix(strings.TrimSpace(line), "worktree = "); ok {
			return resolve(gitDir, strings.Trim(target, `"`))
		}
	}
	return ""
}

func (r *repository) load(ctx context.Context) error {
	args := []string{"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"}
	if r.prefix != "" {
		// Git fails when it lists a directory above what all pathspecs share, so they share nothing.
		args = append(args, "--", ":(literal)"+r.prefix, ":(literal).git")
	}
	atTop := r.git
	atTop.dir = r.workTree
	list, err := atTop.output(ctx, "", args...)
	if err != nil {
		return err
	}
	r.ignored = map[string]bool{}
	names := splitNUL(list)
	slices.Sort(names)
	for i, name := range names {
		// In this order, a directory that merely holds only ignored files is followed by one of them.
		if strings.HasSuffix(name, "/") && i+1 < len(names) && strings.HasPrefix(names[i+1], name) {
			continue
		}
		if rest, ok := strings.CutPrefix(name, r.prefix); ok {
			r.ignored[path.Join(r.at, rest)] = true
		} else if strings.HasPrefix(r.prefix, name) {
			r.ignored["."] = true
		}
	}
	list, err = r.output(ctx, "", "config", "--list", "--show-scope", "-z")
	r.settings = parseSettings(list)
	return err
}

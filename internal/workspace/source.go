package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"glovebox/internal/gitignore"
)

// Options say what goes into the guest.
type Options struct {
	// Include brings back files that git ignores. Exclude leaves files out, and wins.
	Include, Exclude []string
	// Verbatim copies every file, with no regard to git.
	Verbatim bool
}

// An Omission is something that was not copied, and why.
type Omission struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
	// Lost is true for what may be work, and false for what is left out by design.
	Lost bool `json:"lost,omitempty"`
}

// AnyLost reports whether a copy with these omissions has failed in part.
func AnyLost(omissions []Omission) bool {
	return slices.ContainsFunc(omissions, func(o Omission) bool { return o.Lost })
}

// Reasons that many omissions share.
const (
	ReasonIgnored  = "ignored by git"
	ReasonExcluded = "excluded"
)

// Source is a host directory, and after Pack the record of what was copied from it.
type Source struct {
	// LeftOut, Files and Bytes are set by Pack.
	LeftOut []Omission
	Files   int
	Bytes   int64

	user             User
	dir              string
	options          Options
	include, exclude gitignore.Patterns
	// top is the directory's own repository, once it has been searched for.
	top      *repository
	searched bool
	// ownSettings holds the fingerprint of each file that went in and that git might
	// obey. Such a file may come back if it is unchanged.
	ownSettings map[string]string
	scratch     []string
}

// Open checks a directory and the options. An empty dir is a workspace that starts empty.
func Open(user User, dir string, o Options) (_ *Source, err error) {
	s := &Source{user: user, options: o, ownSettings: map[string]string{}}
	if s.include, err = gitignore.Parse(o.Include...); err != nil {
		return nil, fmt.Errorf("--include %w", err)
	}
	if s.exclude, err = gitignore.Parse(o.Exclude...); err != nil {
		return nil, fmt.Errorf("--exclude %w", err)
	}
	if dir == "" {
		return s, nil
	}
	if err := user.Do(func() error { return s.setDir(dir) }); err != nil {
		return nil, fmt.Errorf("cannot copy in %s: %w; name a directory that you can read", dir, cause(err))
	}
	return s, nil
}

func (s *Source) setDir(dir string) (err error) {
	if s.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if s.dir, err = filepath.EvalSymlinks(s.dir); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	return root.Close()
}

// UnusedPatterns lists the includes and excludes that matched nothing in Pack.
func (s *Source) UnusedPatterns() []string {
	return append(s.include.Unused(), s.exclude.Unused()...)
}

// Close removes the source's private files.
func (s *Source) Close() error {
	return s.user.Do(func() (err error) {
		for _, dir := range s.scratch {
			err = errors.Join(err, os.RemoveAll(dir))
		}
		return err
	})
}

func (s *Source) leaveOut(name, reason string) {
	s.LeftOut = append(s.LeftOut, Omission{Path: name, Reason: reason})
}

func (s *Source) scratchGit(ctx context.Context, options ...string) (git, error) {
	g, err := newScratchGit(ctx, s.user, options...)
	if err == nil {
		s.scratch = append(s.scratch, g.gitDir)
	}
	return g, err
}

// cause drops the operation and the path from a file error.
func cause(err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		return pathErr.Err
	}
	if linkErr := (*os.LinkError)(nil); errors.As(err, &linkErr) {
		return linkErr.Err
	}
	return err
}

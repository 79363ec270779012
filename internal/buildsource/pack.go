package buildsource

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

const ignoreFile = ".dockerignore"

type ignoreRules struct{ *patternmatcher.PatternMatcher }

// readIgnoreRules prefers the Dockerfile's own rules to its context's.
func readIgnoreRules(context, dockerfile string) (ignoreRules, error) {
	// BuildKit would apply the context's rules as well, if it were sent them.
	path, also := dockerfile+ignoreFile, []string{ignoreFile}
	rules, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) {
		path, also = filepath.Join(context, ignoreFile), nil
		rules, err = readText(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ignoreRules{}, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(strings.ReplaceAll(rules, "\r", "\n")))
	if err != nil {
		return ignoreRules{}, fmt.Errorf("%s: %w", path, err)
	}
	matcher, err := patternmatcher.New(append(patterns, also...))
	if err != nil {
		return ignoreRules{}, fmt.Errorf("%s: %w", path, err)
	}
	return ignoreRules{matcher}, nil
}

// mayKeepBelow reports whether an exception could match something in an ignored directory.
func (r ignoreRules) mayKeepBelow(dir string) bool {
	return slices.ContainsFunc(r.Patterns(), func(p *patternmatcher.Pattern) bool {
		return p.Exclusion() && (strings.ContainsAny(p.String(), `*?[\`) || strings.HasPrefix(p.String(), dir+"/"))
	})
}

// Pack writes the context as tar, without what is ignored. It follows no link.
func (s *Source) Pack(out io.Writer) error {
	w := tar.NewWriter(out)
	if s.context == "" {
		return w.Close()
	}
	root, err := os.OpenRoot(s.context)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := s.packDir(w, root, "."); err != nil {
		return fmt.Errorf("read the context %s: %w", s.context, err)
	}
	return w.Close()
}

// packDir does without io/fs, which refuses names that are not UTF-8.
func (s *Source) packDir(w *tar.Writer, root *os.Root, dir string) error {
	f, err := root.Open(dir)
	if err != nil {
		return err
	}
	names, err := f.Readdirnames(0)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		name = filepath.Join(dir, name)
		ignored, err := s.ignore.MatchesOrParentMatches(name)
		if err != nil {
			return err
		}
		info, err := root.Lstat(name)
		if err == nil && !ignored {
			err = add(w, root, name, info)
		}
		if err == nil && info.IsDir() && (!ignored || s.ignore.mayKeepBelow(name)) {
			err = s.packDir(w, root, name)
		}
		if err != nil && (!ignored || !errors.Is(err, fs.ErrPermission)) {
			return err
		}
	}
	return nil
}

// add passes over sockets, pipes and devices.
func add(w *tar.Writer, root *os.Root, name string, info fs.FileInfo) (err error) {
	h := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		h.Typeflag = tar.TypeDir
		return w.WriteHeader(h)
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return w.WriteHeader(h)
	case 0:
		f, err := root.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		h.Size = info.Size()
		if err := w.WriteHeader(h); err != nil {
			return err
		}
		if n, err := io.Copy(w, io.LimitReader(f, h.Size)); err != nil || n == h.Size {
			return err
		}
		return fmt.Errorf("%s shrank while it was read: build again", name)
	}
	return nil
}

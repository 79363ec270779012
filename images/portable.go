package images

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"glovebox/internal/filelock"
	"glovebox/internal/sparse"
)

// Portable lists, relative to the directory, the files and directories that make another
// store able to boot these stock images. They hold nothing of any user or session.
// A record comes before the files that it names.
func (s *Store) Portable(names ...string) ([]string, error) {
	kernel, err := s.Kernel()
	if err != nil {
		return nil, err
	}
	paths := []string{s.path("kernel.json"), kernel.Path, kernel.ModulesDir}
	for _, name := range names {
		image, err := s.Stock(name)
		if err != nil {
			return nil, err
		}
		paths = append(paths, s.namePath(Shared, name), image.Path, s.configPath(image.Digest))
	}
	for _, optional := range []string{s.ModulesPath(kernel.digest), s.path("firecracker", firecrackerTag)} {
		if exists(optional) {
			paths = append(paths, optional)
		}
	}
	for i, path := range paths {
		if paths[i], err = filepath.Rel(s.dir, path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// adopt copies what is portable in another directory, each record after the files that it names.
func (s *Store) adopt(ctx context.Context, dir string) error {
	from, err := Open(dir)
	if err != nil {
		return err
	}
	paths, err := from.Portable(slices.DeleteFunc(StockNames(), func(name string) bool {
		_, theirs := from.Stock(name)
		_, ours := s.Stock(name)
		return theirs != nil || errors.Is(ours, ErrNotStock)
	})...)
	if err != nil {
		return err
	}
	work, done, err := s.work(ctx)
	if err != nil {
		return err
	}
	defer done()
	lock, err := s.lock(ctx, "catalog", filelock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	for _, path := range slices.Backward(paths) {
		if filepath.Ext(path) != ".json" && exists(s.path(path)) {
			continue // its name is its content's
		}
		if err := cmp.Or(ctx.Err(), os.MkdirAll(filepath.Dir(s.path(path)), 0o700)); err != nil {
			return err
		}
		if err := copyInto(work, s.path(path), from.path(path)); err != nil {
			return err
		}
	}
	s.collect()
	return nil
}

// copyInto durably copies a file or a tree, by way of work.
func copyInto(work, to, from string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	staged := filepath.Join(work, "copy")
	if info.IsDir() {
		if err := os.CopyFS(staged, os.DirFS(from)); err != nil {
			return err
		}
		return publishTree(staged, to)
	}
	if err := sparse.Copy(staged, from); err != nil {
		return err
	}
	return publish(staged, to, 0o444)
}

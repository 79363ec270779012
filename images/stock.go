package images

import (
	"os"
	"path/filepath"
)

// Stock lists, relative to the directory, the files and directories that make another
// store able to boot the base image. They hold nothing of
// any user or session.
func (s *Store) Stock() ([]string, error) {
	kernel, err := s.Kernel()
	if err != nil {
		return nil, err
	}
	base, err := s.Resolve(Shared, Base)
	if err != nil {
		return nil, err
	}
	paths := []string{s.path("kernel.json"), kernel.Path, kernel.ModulesDir, s.namePath(Shared, Base), base.Path, s.configPath(base.Digest)}
	if _, err := os.Stat(s.path("firecracker", firecrackerTag)); err == nil {
		paths = append(paths, s.path("firecracker", firecrackerTag))
	}
	for i, path := range paths {
		if paths[i], err = filepath.Rel(s.dir, path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

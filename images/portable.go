package images

import "path/filepath"

// Portable lists, relative to the directory, the files and directories that make another
// store able to boot these stock images. They hold nothing of any user or session.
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

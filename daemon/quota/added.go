package quota

import (
	"io/fs"
	"path/filepath"

	"glovebox/internal/sparse"
)

// Added returns the bytes of the regular files under dir that are not shared
// with the file of the same name under previous, which may be empty or missing.
// What is not known to be shared counts. It writes both files' dirty pages back.
func Added(dir, previous string) (bytes uint64) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // the callback never fails
		if err == nil && entry.Type().IsRegular() {
			var before string
			if name, err := filepath.Rel(dir, path); err == nil && previous != "" {
				before = filepath.Join(previous, name)
			}
			added, err := sparse.Unshared(path, before)
			if err != nil {
				added = Allocated(path)
			}
			bytes += added
		}
		return nil
	})
	return bytes
}

package machine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"glovebox/internal/atomicfile"
)

// uploadedMemory is the directory of the memory's files in an upload, whatever its snapshot is called on a host.
const uploadedMemory = "memory"

// Exists reports whether the directory has its disk, and so all of its files. In a fleet it may not.
func (d Dir) Exists() bool {
	_, err := os.Stat(d.Disk())
	return !errors.Is(err, os.ErrNotExist)
}

// Files returns the paths of d's files and those of one snapshot, if it is named, by their names in an upload.
func (d Dir) Files(snapshot string) (map[string]string, error) {
	files := map[string]string{diskName: d.Disk()}
	add := func(dir, under string) error {
		return eachSharedFile(dir, func(name string) error {
			files[path.Join(under, name)] = filepath.Join(dir, name)
			return nil
		})
	}
	err := add(d.path, "")
	if err == nil && snapshot != "" {
		err = add(d.Snapshot(snapshot), uploadedMemory)
	}
	return files, err
}

// Download makes d appear whole, with the files that get writes where place says. With no snapshot's name, the memory is left out.
func (d Dir) Download(snapshot string, get func(place func(name string) string) error) error {
	partial := Dir{d.path + ".partial"}
	if err := os.RemoveAll(partial.path); err != nil {
		return err
	}
	defer os.RemoveAll(partial.path)
	err := get(func(name string) string {
		switch dir, file := path.Split(name); {
		case dir == "":
			return filepath.Join(partial.path, file)
		case snapshot == "":
			return ""
		default:
			return filepath.Join(partial.Snapshot(snapshot), file)
		}
	})
	if err == nil {
		err = errors.Join(partial.Sync(), os.RemoveAll(d.path))
	}
	if err == nil {
		err = os.Rename(partial.path, d.path)
	}
	if err != nil {
		return err
	}
	return atomicfile.Sync(filepath.Dir(d.path))
}

// Evict removes a directory that can be downloaded again. The disk goes first, so that a part is never taken for the whole.
func (d Dir) Evict() error {
	if err := os.Remove(d.Disk()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(d.path)
}

// HoldImage makes sure that the host has a directory's image, until RemoveDir.
func (h *Host) HoldImage(id, imageDigest string) error {
	return imageFault(h.cfg.Images.Hold(imageDigest, id))
}

// ReleaseImages lets go of whichever image a directory held.
func (h *Host) ReleaseImages(id string) error { return h.cfg.Images.ReleaseAll(id) }

// Type is Host.machine_type: stored memory loads only on a host that has the same.
func (h *Host) Type() (string, error) {
	shape, err := h.Renew(Shape{})
	vmm, _, _ := h.VMM() // Renew has its error
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(vmm.Key+shape.Modules))), err
}

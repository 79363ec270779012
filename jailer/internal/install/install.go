// Package install keeps immutable, content-addressed copies of a VMM's programs,
// so that an upgrade of the host's changes nothing under a VM or a snapshot.
package install

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
	"glovebox/jailer/internal/hostfile"
)

const (
	recordName    = "vmm.json"
	formatVersion = 1
)

// Installation describes a directory of binaries.
type Installation struct {
	Format   int    `json:"format"`
	Name     string `json:"name"`
	Version  string `json:"version"`
	Verified bool   `json:"verified"`
	// Binary is QEMU's path within the directory.
	Binary string `json:"binary,omitempty"`
	Digest string `json:"digest"`

	Files map[string]string `json:"-"` // path within the directory to path on the host
	Dirs  []string          `json:"-"` // empty directories to make
}

// sourceIndex remembers which directory some host files were copied to.
type sourceIndex struct {
	Format  int                          `json:"format"`
	Dir     string                       `json:"dir"`
	Sources map[string]hostfile.Identity `json:"sources"`
}

// Read returns the record of the installation in dir.
func Read(dir string) (in Installation, err error) {
	data, err := os.ReadFile(filepath.Join(dir, recordName))
	if err == nil {
		err = json.Unmarshal(data, &in)
	}
	if err != nil {
		return in, fmt.Errorf("no usable VMM in %s (remove the directory and run `glovebox setup`): %w", dir, err)
	}
	if in.Format != formatVersion {
		return in, fmt.Errorf("the VMM in %s was installed by a newer Glovebox: use that version", dir)
	}
	return in, nil
}

// Install returns the directory for request, and calls inspect and copies files only
// if the host's have changed since the last time.
func Install(assetsDir, request string, inspect func() (*Installation, error)) (string, error) {
	parent, err := filepath.Abs(filepath.Join(assetsDir, "vmm"))
	if err != nil {
		return "", err
	}
	indexPath := filepath.Join(parent, ".index-"+request)
	if dir, ok := lookUp(indexPath); ok {
		return dir, nil
	}
	in, err := inspect()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	lock, err := filelock.Acquire(context.Background(), parent, filelock.Existing)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	if dir, ok := lookUp(indexPath); ok {
		return dir, nil
	}
	// The lock makes one name enough, and the next install clears an interrupted one.
	stage := filepath.Join(parent, ".staging")
	if err := os.RemoveAll(stage); err != nil {
		return "", err
	}
	defer os.RemoveAll(stage)
	index, err := in.copyTo(stage)
	if err != nil {
		return "", fmt.Errorf("copy %s into %s: %w", in.Name, parent, err)
	}
	dir := filepath.Join(parent, index.Dir)
	if _, err := Read(dir); err != nil {
		if err := errors.Join(os.RemoveAll(dir), os.Rename(stage, dir), atomicfile.Sync(parent)); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(index)
	if err != nil {
		return "", err
	}
	// A torn index reads as none.
	return dir, os.WriteFile(indexPath, data, 0o644)
}

func lookUp(indexPath string) (dir string, ok bool) {
	var index sourceIndex
	data, err := os.ReadFile(indexPath)
	if err != nil || json.Unmarshal(data, &index) != nil || index.Format != formatVersion {
		return "", false
	}
	for path, identity := range index.Sources {
		if info, err := os.Stat(path); err != nil || hostfile.IdentityOf(info) != identity {
			return "", false
		}
	}
	dir = filepath.Join(filepath.Dir(indexPath), index.Dir)
	_, err = Read(dir)
	return dir, err == nil
}

func (in *Installation) copyTo(dir string) (sourceIndex, error) {
	index := sourceIndex{Format: formatVersion, Sources: map[string]hostfile.Identity{}}
	digest := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(in.Files)) {
		src := in.Files[name]
		info, err := os.Stat(src)
		if err != nil {
			return index, err
		}
		index.Sources[src] = hostfile.IdentityOf(info)
		fmt.Fprintf(digest, "%q %d\n", name, info.Size())
		if err := copyProgram(filepath.Join(dir, name), src, digest); err != nil {
			return index, err
		}
	}
	for _, name := range in.Dirs {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			return index, err
		}
	}
	in.Format, in.Digest = formatVersion, hex.EncodeToString(digest.Sum(nil))
	index.Dir = in.Name + "-" + hostfile.Hash(in.Format, in.Digest, in.Verified)
	data, err := json.Marshal(in)
	if err != nil {
		return index, err
	}
	if err := os.WriteFile(filepath.Join(dir, recordName), data, 0o444); err != nil {
		return index, err
	}
	// Every VM's uid reads these, whatever our umask.
	return index, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o555)
		if entry.IsDir() {
			mode = 0o755
		}
		return errors.Join(os.Chmod(path, mode), atomicfile.Sync(path))
	})
}

func copyProgram(dst, src string, digest io.Writer) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(dst), 0o755); err != nil {
		return err
	}
	out, err := os.Create(dst)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.MultiWriter(out, digest), in)
	return errors.Join(err, out.Close())
}

package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"glovebox/guest-agent/internal/rootfs"
	"glovebox/guest-agent/trust"
)

// ownedDirs are directories that the wrapper may make, and that come with a program. If
// the container installed the program, its directory stays.
var ownedDirs = map[string]string{
	filepath.Dir(trust.Bundle): "/usr/bin/openssl",
	filepath.Dir(trust.Anchor): "/usr/sbin/update-ca-certificates",
}

func isReadOnly(err error) bool { return errors.Is(err, syscall.EROFS) }

// strip undoes equip, for a container with no process left. It also finds the stores that
// the container rebuilt or copied.
func (r Runc) strip(c command) error {
	var rec record
	err := readJSON(r.recordFile(c), &rec)
	if err == nil && rec.Root != "/" {
		err = r.stripRoot(rec)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("take the gateway's CA out of the container: %w", err)
	}
	_ = os.Remove(r.recordFile(c))
	return nil
}

func (r Runc) stripRoot(rec record) error {
	ca, err := r.readCA()
	if err != nil {
		return err
	}
	root, err := rootfs.Open(rec.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	stores, links := findStores(changesOf(rec.Root))
	var emptied []string
	for _, path := range slices.Concat(stores, rec.Own, rec.Created) {
		err := root.Edit(path, func(store []byte) ([]byte, error) {
			stripped, err := ca.Remove(store)
			if err != nil {
				warn(fmt.Errorf("the gateway's CA stays in %s: %w", path, err))
			} else if len(stripped) == 0 && len(store) > 0 && !slices.Contains(rec.Own, path) {
				emptied = append(emptied, path)
			}
			return stripped, nil
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	links = slices.DeleteFunc(links, func(link string) bool {
		// A link that led nowhere before may be the image's own.
		return !slices.Contains(emptied, root.Resolve(link)) || root.Resolve(link) == root.Resolve(trust.Bundle)
	})
	for _, path := range append(links, emptied...) {
		if err := root.Remove(path); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(rec.Made) {
		installed := slices.Contains(rec.Lacked, ownedDirs[dir]) && root.Has(ownedDirs[dir])
		if info, err := root.Lstat(dir); err == nil && info.IsDir() && !installed {
			_ = root.Remove(dir) // It stays if the container put something in it.
		}
	}
	return nil
}

// changesOf returns a directory that has at least what was changed in root: an overlay's
// upper layer, or else all of it.
func changesOf(root string) string {
	table, _ := os.ReadFile("/proc/self/mounts")
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		if fields := strings.Fields(line); len(fields) > 3 && fields[1] == root {
			_, upper, _ := strings.Cut(fields[3], ",upperdir=")
			upper, _, _ = strings.Cut(upper, ",")
			if _, err := os.Stat(upper); err == nil && filepath.IsAbs(upper) {
				return filepath.Clean(upper)
			}
			break
		}
	}
	return root
}

// findStores returns the files under dir that may be stores, and the links that may lead to one.
func findStores(dir string) (stores, links []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch path = strings.TrimPrefix(path, dir); {
		case err != nil:
		case entry.Type().IsRegular() && trust.MayHold(path):
			stores = append(stores, path)
		case entry.Type() == fs.ModeSymlink && trust.MayLinkToAnchor(path):
			links = append(links, path)
		}
		return nil
	})
	return stores, links
}

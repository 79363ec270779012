package boot

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// WriteModuleTree writes as tar what a guest has in /lib/modules/RELEASE: each of dir's
// modules as kernel/NAME.ko, unpacked, and depmod's three indexes in their text form.
// The host's depmod is not used, since a host that is upgraded may have none.
func WriteModuleTree(out io.Writer, dir string) error {
	files, err := moduleFiles(dir)
	if err != nil {
		return err
	}
	builtin, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(files))
	modules := make([]Module, len(names))
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		readers.Go(func() (err error) {
			modules[i], err = readModule(name, files[name])
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}

	var depends, aliases bytes.Buffer
	tree, direct := map[string][]byte{"modules.builtin": builtin}, map[string][]string{}
	for _, m := range modules {
		direct[m.Name] = m.depends
	}
	for _, m := range modules {
		order := loadOrder(direct, m.Name, nil)
		slices.Reverse(order)
		fmt.Fprintf(&depends, "%s: %s\n", order[0], strings.Join(order[1:], " "))
		for _, alias := range m.aliases {
			fmt.Fprintf(&aliases, "alias %s %s\n", alias, m.Name)
		}
		tree[order[0]] = m.Data
	}
	tree["modules.dep"], tree["modules.alias"] = depends.Bytes(), aliases.Bytes()

	w := tar.NewWriter(out)
	if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "kernel", Mode: 0o755}); err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(tree)) {
		if err := w.WriteHeader(&tar.Header{Name: path, Mode: 0o644, Size: int64(len(tree[path]))}); err != nil {
			return err
		}
		if _, err := w.Write(tree[path]); err != nil {
			return err
		}
	}
	return w.Close()
}

// loadOrder adds to paths those that a module needs, and then its own.
func loadOrder(direct map[string][]string, name string, paths []string) []string {
	path := "kernel/" + name + ".ko"
	if slices.Contains(paths, path) {
		return paths
	}
	for _, needed := range direct[name] {
		paths = loadOrder(direct, needed, paths)
	}
	return append(paths, path)
}

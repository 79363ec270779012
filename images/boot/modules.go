package boot

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"glovebox/images/internal/failure"
)

// Module is an uncompressed kernel module.
type Module struct {
	Name string
	Data []byte

	depends, aliases []string
}

// LoadModules returns the named modules under dir and all that they depend on, each after
// its dependencies. A module that is built into the kernel is left out.
func LoadModules(dir string, names ...string) ([]Module, error) {
	files, err := moduleFiles(dir)
	if err != nil {
		return nil, err
	}
	builtin, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, path := range strings.Fields(string(builtin)) {
		name, _ := moduleName(path)
		seen[name] = true
	}
	var ordered []Module
	var visit func(names []string) error
	visit = func(names []string) error {
		for _, name := range names {
			if name = strings.ReplaceAll(name, "-", "_"); seen[name] {
				continue
			}
			seen[name] = true
			if files[name] == "" {
				return failure.New(failure.ErrNotFound, "the kernel has no module %s", name)
			}
			m, err := readModule(name, files[name])
			if err != nil {
				return err
			}
			if err := visit(m.depends); err != nil {
				return err
			}
			ordered = append(ordered, m)
		}
		return nil
	}
	if err := visit(names); err != nil {
		return nil, err
	}
	return ordered, nil
}

func moduleName(path string) (string, bool) {
	name, _, ok := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_"), ok
}

// moduleFiles returns the path of each module under dir, by name.
func moduleFiles(dir string) (map[string]string, error) {
	files := map[string]string{}
	return files, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if name, ok := moduleName(path); ok {
			files[name] = path
		}
		return err
	})
}

// readModule takes the dependencies and aliases from the module itself: the package
// has no modules.dep, which depmod makes at installation.
func readModule(name, path string) (m Module, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read %s: %w", path, err)
		}
	}()
	packed, err := os.ReadFile(path)
	if err != nil {
		return m, err
	}
	m.Name = name
	if m.Data, err = inflate(packed, MaxKernelBytes); err != nil {
		return m, err
	}
	f, err := elf.NewFile(bytes.NewReader(m.Data))
	if err != nil {
		return m, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return m, errors.New("it has no .modinfo section")
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		switch key, value, _ := strings.Cut(field, "="); {
		case key == "depends" && value != "":
			m.depends = strings.Split(strings.ReplaceAll(value, "-", "_"), ",")
		case key == "alias":
			m.aliases = append(m.aliases, value)
		}
	}
	return m, err
}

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
}

// LoadModules returns the named modules under dir and all that they depend on, each after
// its dependencies. A module that is built into the kernel is left out.
func LoadModules(dir string, names ...string) ([]Module, error) {
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if name, ok := moduleName(path); ok {
			files[name] = path
		}
		return err
	})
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
			data, depends, err := readModule(files[name])
			if err != nil {
				return fmt.Errorf("read %s: %w", files[name], err)
			}
			if err := visit(depends); err != nil {
				return err
			}
			ordered = append(ordered, Module{name, data})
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

// readModule takes the dependencies from the module itself: the package has no
// modules.dep, which depmod makes at installation.
func readModule(path string) (data []byte, depends []string, err error) {
	if data, err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	if data, err = inflate(data, MaxKernelBytes); err != nil {
		return nil, nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, nil, errors.New("it has no .modinfo section")
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			depends = strings.Split(list, ",")
		}
	}
	return data, depends, err
}

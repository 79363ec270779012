// Package modprobe loads the kernel's modules, for the kernel itself and for programs
// that ask by name. Most images have no modprobe of their own.
package modprobe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Dir returns where the running kernel's modules are.
func Dir() string {
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // it cannot fail
	return "/lib/modules/" + unix.ByteSliceToString(kernel.Release[:])
}

// request is a command line, in kmod's form.
type request struct {
	names, parameters     []string
	remove, dryRun, quiet bool
}

func parse(args []string) (r request, _ error) {
	all := false
	for _, arg := range args {
		letters, isFlag := strings.CutPrefix(arg, "-")
		if !isFlag {
			r.names = append(r.names, arg)
			continue
		}
		if short, ok := map[string]string{"--": "", "--all": "a", "--dry-run": "n", "--quiet": "q", "--remove": "r", "--verbose": "v"}[arg]; ok {
			letters = short
		}
		if strings.Trim(letters, "abinqrsv") != "" {
			return r, fmt.Errorf("the option %q is not known: this modprobe takes -a, -n, -q and -r", arg)
		}
		has := func(letter string) bool { return strings.Contains(letters, letter) }
		all, r.dryRun, r.quiet, r.remove = all || has("a"), r.dryRun || has("n"), r.quiet || has("q"), r.remove || has("r")
	}
	if len(r.names) == 0 {
		return r, errors.New("name a module")
	}
	if !all && !r.remove {
		r.names, r.parameters = r.names[:1], r.names[1:]
	}
	return r, nil
}

// Main runs the command, and returns its exit status.
func Main(args []string) int {
	r, err := parse(args)
	if err == nil {
		for _, name := range r.names {
			err = errors.Join(err, r.apply(Dir(), name))
		}
	}
	if err == nil {
		return 0
	}
	if !r.quiet {
		fmt.Fprintln(os.Stderr, "modprobe:", err)
	}
	return 1
}

func (r request) apply(dir, name string) error {
	candidates, err := find(os.DirFS(dir), name)
	if err != nil || r.dryRun {
		return err
	}
	// Of the modules that share an alias, some may not suit this machine.
	var failures []error
	for _, files := range candidates {
		if r.remove {
			err = remove(moduleName(files[len(files)-1]))
		} else {
			err = insert(dir, files, strings.Join(r.parameters, " "))
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) < len(candidates) {
		return nil
	}
	return errors.Join(failures...)
}

// find returns, for each module with this name or alias, the files to load in order.
// A module that is built into the kernel needs none.
func find(tree fs.FS, name string) (candidates [][]string, _ error) {
	index := map[string][]string{}
	for _, file := range []string{"modules.dep", "modules.alias", "modules.builtin"} {
		text, err := fs.ReadFile(tree, file)
		if err != nil {
			return nil, fmt.Errorf("this kernel has no modules here: %w", err)
		}
		index[file] = strings.Split(string(text), "\n")
	}
	add := func(module string) {
		for _, line := range index["modules.dep"] {
			if own, needed, _ := strings.Cut(line, ":"); own != "" && moduleName(own) == module {
				files := append([]string{own}, strings.Fields(needed)...)
				slices.Reverse(files)
				candidates = append(candidates, files)
			}
		}
	}
	module := strings.ReplaceAll(name, "-", "_")
	if add(module); candidates != nil || slices.ContainsFunc(index["modules.builtin"], func(file string) bool { return moduleName(file) == module }) {
		return candidates, nil
	}
	for _, line := range index["modules.alias"] {
		if fields := strings.Fields(line); len(fields) == 3 {
			if matches, _ := path.Match(fields[1], name); matches {
				add(fields[2])
			}
		}
	}
	if candidates == nil {
		return nil, fmt.Errorf("the kernel has no module %q", name)
	}
	return candidates, nil
}

func moduleName(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(path.Base(file), ".ko"), "-", "_")
}

// insert gives the parameters to the last file.
func insert(dir string, files []string, parameters string) error {
	for i, file := range files {
		if unix.Access("/sys/module/"+moduleName(file)+"/initstate", unix.F_OK) == nil {
			continue
		}
		own := ""
		if i == len(files)-1 {
			own = parameters
		}
		if err := Insert(path.Join(dir, file), own); err != nil {
			return fmt.Errorf("load %s: %w", moduleName(file), err)
		}
	}
	return nil
}

// Insert loads one file, unless its module is loaded.
func Insert(file, parameters string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.FinitModule(int(f.Fd()), parameters, 0); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

func remove(module string) error {
	if err := unix.DeleteModule(module, unix.O_NONBLOCK); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %s: %w", module, err)
	}
	return nil
}

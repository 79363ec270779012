package qemu

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"glovebox/jailer/internal/host"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/install"
)

// Directories in QEMU's installation, which is the root of its jail.
const (
	firmwareDir = "firmware"
	filesDir    = "vm"
)

const fix = "install QEMU 6.2 or later (on Debian or Ubuntu: apt-get install qemu-system-x86)"

var firmware = []string{"bios-microvm.bin", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin"}

// Install copies the QEMU on PATH into the assets, with its libraries and
// firmware, and returns the directory for jailer.Open. With none on PATH, it takes the one
// that is in the assets already.
func Install(assetsDir string) (dir string, err error) {
	binary, err := exec.LookPath("qemu-system-x86_64")
	if err != nil {
		if copies, _ := filepath.Glob(filepath.Join(assetsDir, "vmm", Name+"-*")); len(copies) == 1 {
			return filepath.Abs(copies[0])
		}
		return "", errors.New("qemu-system-x86_64 is not on PATH: " + fix)
	}
	if binary, err = filepath.EvalSymlinks(binary); err != nil {
		return "", err
	}
	return install.Install(assetsDir, hostfile.Hash(binary), func() (*install.Installation, error) { return inspect(binary) })
}

// inspect keeps programs at their paths on the host, where the loader and
// QEMU look for them when the environment is empty.
func inspect(binary string) (*install.Installation, error) {
	version, err := install.Version(binary)
	if err != nil {
		return nil, err
	}
	if host.CompareVersion(version, 6, 2, 0) < 0 {
		return nil, fmt.Errorf("%s is version %s: %s", binary, version, fix)
	}
	in := &install.Installation{Name: Name, Version: version, Binary: binary, Files: map[string]string{}, Dirs: []string{"proc", filesDir}}

	// Some builds load the emulator itself as a module.
	programs := []string{binary}
	for _, lib := range []string{"lib", "lib64", "lib/*"} {
		modules, _ := filepath.Glob(filepath.Join(binary, "../..", lib, "qemu/accel-tcg-x86_64.so"))
		programs = append(programs, modules...)
	}
	for _, program := range programs {
		listing, err := install.Output("ldd", program)
		if static, _ := install.IsStatic(program); err != nil && !static {
			return nil, fmt.Errorf("list QEMU's libraries: %w", err)
		}
		for _, path := range append(libraryPaths(listing), program) {
			in.Files[filepath.Clean(path)] = path
		}
	}

	listing, err := install.Output(binary, "-L", "help")
	if err != nil {
		return nil, err
	}
	dirs := strings.Split(strings.TrimSpace(listing), "\n")
	for _, name := range firmware {
		i := slices.IndexFunc(dirs, func(dir string) bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err == nil
		})
		if i < 0 {
			return nil, fmt.Errorf("QEMU's firmware %s is missing: %s", name, fix)
		}
		in.Files[filepath.Join(firmwareDir, name)] = filepath.Join(dirs[i], name)
	}
	return in, nil
}

var libraryLine = regexp.MustCompile(`(?m)^\s*(?:(\S+) => )?(/.*) \(0x[0-9a-f]+\)$`)

// libraryPaths reads ldd's output. A library outside the loader's built-in directories
// is found through its cache, so then the cache is needed too.
func libraryPaths(listing string) (paths []string) {
	for _, m := range libraryLine.FindAllStringSubmatch(listing, -1) {
		paths = append(paths, m[2])
		if filepath.IsAbs(m[1]) {
			paths = append(paths, m[1])
		}
		if _, err := os.Stat("/etc/ld.so.cache"); err == nil && !strings.HasPrefix(strings.TrimPrefix(m[2], "/usr"), "/lib") {
			paths = append(paths, "/etc/ld.so.cache")
		}
	}
	return paths
}

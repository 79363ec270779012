package jailer

import (
	"context"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// InstallFirecracker copies Firecracker and its jailer into the assets, and
// returns the folder for Open. verified says that they are the pinned release.
func InstallFirecracker(assetsDir, firecracker, jailer string, verified bool) (dir string, err error) {
	if firecracker, err = filepath.Abs(firecracker); err != nil {
		return "", err
	}
	if jailer, err = filepath.Abs(jailer); err != nil {
		return "", err
	}
	return install(assetsDir, hashOf(firecracker, jailer, verified), func() (*installation, error) {
		version, err := CheckFirecracker(firecracker, jailer)
		if err != nil {
			return nil, err
		}
		return &installation{
			Name: Firecracker, Version: version, Verified: verified,
			files: map[string]string{"firecracker": firecracker, "jailer": jailer},
		}, nil
	})
}

// CheckFirecracker returns the version of the two programs, or why they cannot be used.
func CheckFirecracker(firecracker, jailer string) (version string, err error) {
	if version, err = programVersion(firecracker); err != nil {
		return "", err
	}
	jailerVersion, err := programVersion(jailer)
	if err != nil {
		return "", err
	}
	if err := checkFirecrackerVersions(version, jailerVersion); err != nil {
		return "", fmt.Errorf("%s: %w", firecracker, err)
	}
	return version, requireStatic(firecracker)
}

func checkFirecrackerVersions(version, jailerVersion string) error {
	switch number := versionNumber(version); {
	case slices.Equal(number, []int{1, 16, 0}), slices.Equal(number, []int{1, 16, 1}):
		return fmt.Errorf("in Firecracker v%s, vsock hangs after a pause", version)
	case slices.Compare(number, []int{1, 16, 0}) < 0:
		return fmt.Errorf("this is Firecracker v%s, which is too old", version)
	case version != jailerVersion:
		return fmt.Errorf("this is Firecracker v%s, but its jailer is v%s", version, jailerVersion)
	}
	return nil
}

func requireStatic(path string) error {
	f, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is not a Firecracker binary (a wrapper script cannot be jailed): %w", path, err)
	}
	defer f.Close()
	if slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s is linked dynamically, so it cannot run in a jail: use the static release", path)
	}
	return nil
}

var versionPattern = regexp.MustCompile(`(\d+)\.(\d+)\.(\d+)(-[\w.-]+)?`)

func versionNumber(version string) (number []int) {
	if m := versionPattern.FindStringSubmatch(version); m != nil {
		for _, part := range m[1:4] {
			n, _ := strconv.Atoi(part)
			number = append(number, n)
		}
	}
	return number
}

func programVersion(path string) (string, error) {
	out, err := programOutput(path, "--version")
	if err != nil {
		return "", err
	}
	version := versionPattern.FindString(out)
	if version == "" {
		return "", fmt.Errorf("%s --version printed no version: %s", path, quote(out))
	}
	return version, nil
}

func programOutput(path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = []string{}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("run %s: %w", cmd, err)
	}
	return string(out), nil
}

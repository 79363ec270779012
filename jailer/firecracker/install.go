package firecracker

import (
	"fmt"
	"path/filepath"

	"glovebox/jailer/internal/host"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/install"
)

// Install copies Firecracker and its jailer into the assets, and
// returns the directory for jailer.Open. verified says that they are the pinned release.
func Install(assetsDir, firecracker, jailer string, verified bool) (dir string, err error) {
	if firecracker, err = filepath.Abs(firecracker); err != nil {
		return "", err
	}
	if jailer, err = filepath.Abs(jailer); err != nil {
		return "", err
	}
	return install.Install(assetsDir, hostfile.Hash(firecracker, jailer, verified), func() (*install.Installation, error) {
		version, err := Check(firecracker, jailer)
		if err != nil {
			return nil, err
		}
		return &install.Installation{
			Name: Name, Version: version, Verified: verified,
			Files: map[string]string{"firecracker": firecracker, "jailer": jailer},
		}, nil
	})
}

// Check returns the version of the two programs, or why they cannot be used.
func Check(firecracker, jailer string) (version string, err error) {
	if version, err = install.Version(firecracker); err != nil {
		return "", err
	}
	jailerVersion, err := install.Version(jailer)
	if err != nil {
		return "", err
	}
	if err := checkVersions(version, jailerVersion); err != nil {
		return "", fmt.Errorf("%s: %w", firecracker, err)
	}
	return version, requireStatic(firecracker)
}

func checkVersions(version, jailerVersion string) error {
	switch {
	case host.CompareVersion(version, 1, 16, 0) < 0:
		return fmt.Errorf("this is Firecracker v%s, which is too old", version)
	case host.CompareVersion(version, 1, 16, 1) <= 0:
		return fmt.Errorf("in Firecracker v%s, vsock hangs after a pause", version)
	case version != jailerVersion:
		return fmt.Errorf("this is Firecracker v%s, but its jailer is v%s", version, jailerVersion)
	}
	return nil
}

func requireStatic(path string) error {
	if static, err := install.IsStatic(path); err != nil {
		return fmt.Errorf("%s is not a Firecracker binary (a wrapper script cannot be jailed): %w", path, err)
	} else if !static {
		return fmt.Errorf("%s is linked dynamically, so it cannot run in a jail: use the static release", path)
	}
	return nil
}

// Package root makes the disks of emulated machines.
package root

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Debian returns the root of a suite with these packages, which it builds in cache on first use.
func Debian(ctx context.Context, cache, suite, packages string) (string, error) {
	root := filepath.Join(cache, fmt.Sprintf("%s-%.4x", suite, sha256.Sum256([]byte(packages))))
	if _, err := os.Stat(root); err == nil {
		return root, nil
	}
	// The roots have set-user-id programs.
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	hostOptions, err := exec.CommandContext(ctx, "apt-config", "dump", "--no-empty",
		"Acquire::http::Proxy", "Acquire::https::Proxy", "Acquire::Check-Valid-Until", "Acquire::Check-Date").Output()
	if err != nil {
		return "", fmt.Errorf("apt-config: %w", err)
	}
	args := []string{
		"--mode=root", "--variant=apt", "--architectures=amd64", "--format=directory", "--include=" + packages,
		"--keyring=/usr/share/keyrings/debian-archive-keyring.gpg", `--aptopt=APT::Sandbox::User "root"`, "--dpkgopt=force-unsafe-io",
	}
	for option := range strings.Lines(string(hostOptions)) {
		args = append(args, "--aptopt="+strings.TrimSpace(option))
	}
	fmt.Fprintf(os.Stderr, "building a root of Debian %s in %s\n", suite, cache)
	cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, "--", suite, partial+"/root")...)
	// However it ends, no process stays, and no mount is left for the removal to descend into.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("mmdebstrap: %w\n%s", err, out[max(0, len(out)-4<<10):])
	}
	return root, os.Rename(partial+"/root", root)
}

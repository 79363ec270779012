package main

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"glovebox/images"
	"glovebox/internal/sparse"
	"glovebox/test/lab/job"
)

// serverPackages are a minimal server and all that the .deb needs, since the lab has no network.
const serverPackages = "systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,ca-certificates,e2fsprogs,mmdebstrap,squashfs-tools,xfsprogs,git"

//go:embed lab.service
var jobUnit []byte

// prepareServer builds the disk of a Debian server that has Firecracker, what
// `glovebox setup` would download, and the package, which is not installed yet.
func prepareServer(ctx context.Context, o options, store *images.Store, work string) (*machine, error) {
	if o.deb == "" {
		return nil, errors.New("-server needs -deb: run `make test-server`")
	}
	firecracker, jailer, _, err := store.Firecracker()
	if err != nil {
		return nil, err
	}
	root, err := debianRoot(ctx, o.roots, o.server)
	if err != nil {
		return nil, err
	}
	tree := filepath.Join(work, "tree")
	in := func(path string) string { return filepath.Join(tree, path) }
	if err := errors.Join(stage(tree, root, nil), stage(in("var/lib/glovebox/assets"), o.assets, leftOut), buildInit(ctx, in(job.Disk+"/init"))); err != nil {
		return nil, err
	}
	for path, src := range map[string]string{
		"usr/local/bin/firecracker": firecracker, "usr/local/bin/jailer": jailer, job.Package: o.deb, job.PreviousPackage: o.previousDeb,
	} {
		if src == "" {
			continue
		}
		if err := errors.Join(sparse.Copy(in(path), src), os.Chmod(in(path), 0o755)); err != nil {
			return nil, err
		}
	}
	j := job.Job{Env: []string{"HOME=/root", "GLOVEBOX_TEST_LAB=1", "GLOVEBOX_TEST_SERVER=" + o.server}}
	if j.Commands, err = commands(ctx, o, in(job.Disk)); err != nil {
		return nil, err
	} else if len(j.Commands) != 1 {
		return nil, errors.New("a server runs one package")
	}
	j.Commands[0].Dir = "/root"
	orders, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	const units = "etc/systemd/system/"
	m := &machine{
		kernel: root + "/vmlinuz", initramfs: root + "/initrd.img", disk: filepath.Join(work, "disk"),
		memoryMiB: o.memoryMiB, work: work, server: true,
	}
	// The tree's files are links to the cached root's, so only new names are written.
	if err := errors.Join(
		os.WriteFile(in(job.File), orders, 0o644),
		os.WriteFile(in(units+"lab.service"), jobUnit, 0o644),
		os.Symlink("../lab.service", in(units+"multi-user.target.wants/lab.service")),
	); err != nil {
		return nil, err
	}
	return m, makeExt4(ctx, m.disk, tree)
}

// debianRoot returns the root of a suite, which it builds in cache on first use.
func debianRoot(ctx context.Context, cache, suite string) (string, error) {
	root := filepath.Join(cache, fmt.Sprintf("%s-%.4x", suite, sha256.Sum256([]byte(serverPackages))))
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
		"--mode=root", "--variant=apt", "--architectures=amd64", "--format=directory", "--include=" + serverPackages,
		"--keyring=/usr/share/keyrings/debian-archive-keyring.gpg", `--aptopt=APT::Sandbox::User "root"`, "--dpkgopt=force-unsafe-io",
	}
	for option := range strings.Lines(string(hostOptions)) {
		args = append(args, "--aptopt="+strings.TrimSpace(option))
	}
	fmt.Fprintf(os.Stderr, "lab: building a root of Debian %s in %s\n", suite, cache)
	cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, "--", suite, partial+"/root")...)
	// However it ends, no process stays, and no mount is left for the removal to descend into.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("mmdebstrap: %w\n%s", err, out[max(0, len(out)-4<<10):])
	}
	return root, os.Rename(partial+"/root", root)
}

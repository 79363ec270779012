package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"glovebox/images"
	"glovebox/internal/sparse"
	"glovebox/test/lab/job"
	"glovebox/test/lab/root"
)

// serverPackages are a minimal server and all that the .deb needs, since the lab has no network.
const serverPackages = "systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,ca-certificates,e2fsprogs,mmdebstrap,squashfs-tools,xfsprogs,git,passwd"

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
	packages := serverPackages
	files := map[string]string{
		"usr/local/bin/firecracker": firecracker, "usr/local/bin/jailer": jailer, job.Package: o.deb, job.PreviousPackage: o.previousDeb,
	}
	if o.s3 != "" {
		programs, err := os.ReadDir(o.s3)
		if err != nil {
			return nil, err
		}
		for _, program := range programs {
			files["usr/local/bin/"+program.Name()] = filepath.Join(o.s3, program.Name())
		}
		packages += ",postgresql,pgbouncer"
	}
	system, err := root.Debian(ctx, o.roots, o.server, packages)
	if err != nil {
		return nil, err
	}
	tree := filepath.Join(work, "tree")
	in := func(path string) string { return filepath.Join(tree, path) }
	if err := errors.Join(root.Stage(tree, system, nil), root.Stage(in("var/lib/glovebox/assets"), o.assets, leftOut), buildInit(ctx, in(job.Disk+"/init"))); err != nil {
		return nil, err
	}
	for path, src := range files {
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
		kernel: system + "/vmlinuz", initramfs: system + "/initrd.img", disk: filepath.Join(work, "disk"),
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
	return m, root.MakeExt4(ctx, m.disk, tree)
}

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"glovebox/images"
	"glovebox/images/boot"
	"glovebox/test/lab/job"
	"glovebox/test/lab/root"
)

// modules are all that the lab can use: it loads none on demand.
var modules = []string{
	"virtio_pci", "virtio_blk", "virtio_console", "virtiofs", "overlay", "ext4", "xfs", "kvm_amd",
	"loop", "tun", "veth", "nf_tables", "nft_tproxy", "nft_reject", "nft_reject_ipv4",
}

// leftOut are the directories of the assets that are empty in the lab, which cannot
// use what the host has in them.
var leftOut = []string{"templates", "vmm", "work"}

// prepare builds the lab's disk and initramfs. Anything that the host can do for
// the lab is done here, at many times the speed.
func prepare(ctx context.Context, o options, store *images.Store, work string) (*machine, error) {
	kernel, err := store.Kernel()
	if err != nil {
		return nil, err
	}
	m := &machine{
		kernel: kernel.Path, memoryMiB: o.memoryMiB, work: work,
		initramfs: filepath.Join(work, "initramfs"), disk: filepath.Join(work, "disk"),
	}
	tree := filepath.Join(work, "tree")
	for _, dir := range []string{"upper", "work", "tmp", "bin", "tests"} {
		if err := os.MkdirAll(filepath.Join(tree, dir), 0o755); err != nil {
			return nil, err
		}
	}
	if err := os.Chmod(filepath.Join(tree, "tmp"), 0o777|fs.ModeSticky); err != nil {
		return nil, err
	}
	j := job.Job{FileSystem: o.fileSystem, Env: environment()}
	var loaded []boot.Module
	g, buildCtx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		loaded, err = boot.LoadModules(kernel.ModulesDir, modules...)
		return err
	})
	g.Go(func() (err error) {
		if j.Commands, err = commands(buildCtx, o, tree); err != nil {
			return err
		}
		return buildInit(buildCtx, filepath.Join(work, "init"))
	})
	g.Go(func() error { return stageProduct(buildCtx, o, store, tree) })
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if err := root.MakeDisk[o.fileSystem](ctx, m.disk, tree); err != nil {
		return nil, err
	}
	program, err := os.ReadFile(filepath.Join(work, "init"))
	if err != nil {
		return nil, err
	}
	orders, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	var archive boot.Initramfs
	archive.Console()
	archive.File("init", 0o755, program)
	archive.File(strings.TrimPrefix(job.File, "/"), 0o644, orders)
	archive.Modules(loaded)
	return m, os.WriteFile(m.initramfs, archive.Finish(), 0o600)
}

func buildInit(ctx context.Context, path string) error {
	_, err := goOutput(ctx, "build", "-ldflags=-s -w", "-o", path, "glovebox/test/lab/init")
	return err
}

// environment passes on PATH and the tests' own variables, and so no key.
func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return !strings.HasPrefix(v, "GLOVEBOX_TEST_") && !strings.HasPrefix(v, "GLOVEBOX_SOAK_")
	})
	return append(env,
		"PATH="+job.Disk+"/bin:"+os.Getenv("PATH"), "HOME=/root", "TMPDIR="+job.Disk+"/tmp",
		"GLOVEBOX_TEST_LAB=1", "GLOVEBOX_TEST_VMM=firecracker",
		"GLOVEBOX_TEST_BIN_DIR="+job.Disk+"/bin", "GLOVEBOX_TEST_ASSETS_DIR="+job.Disk+"/assets")
}

// commands builds the test packages, if that is what was asked for.
func commands(ctx context.Context, o options, tree string) ([]job.Command, error) {
	if len(o.command) > 0 {
		dir, err := os.Getwd()
		return []job.Command{{Args: o.command, Dir: dir}}, err
	}
	listing, err := goOutput(ctx, append([]string{"list", "-f", "{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.Dir}}{{end}}"}, o.packages...)...)
	if err != nil {
		return nil, err
	} else if listing == "" {
		return nil, fmt.Errorf("no tests in %s", strings.Join(o.packages, " "))
	}
	var list []job.Command
	for line := range strings.SplitSeq(listing, "\n") {
		name, dir, _ := strings.Cut(line, " ")
		binary := filepath.Join("tests", strings.ReplaceAll(name, "/", "-")+".test")
		if _, err := goOutput(ctx, "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", filepath.Join(tree, binary), name); err != nil {
			return nil, err
		}
		list = append(list, job.Command{Label: name, Dir: dir, Args: []string{
			filepath.Join(job.Disk, binary), "-test.run=" + o.run, "-test.skip=" + o.skip,
			fmt.Sprint("-test.v=", o.verbose), "-test.timeout=" + o.timeout.String(),
		}})
	}
	return list, nil
}

// stageProduct puts the binaries and the assets in the tree, with the
// initramfs for that agent already built.
func stageProduct(ctx context.Context, o options, store *images.Store, tree string) error {
	bin := filepath.Join(tree, "bin")
	if prebuilt := os.Getenv("GLOVEBOX_TEST_BIN_DIR"); prebuilt != "" {
		if err := root.Stage(bin, prebuilt, nil); err != nil {
			return err
		}
	} else if _, err := goOutput(ctx, "build", "-ldflags=-s -w", "-o", bin+"/", "glovebox/cmd/..."); err != nil {
		return err
	}
	if _, err := store.Boot(filepath.Join(bin, "glovebox-agent"), ""); err != nil {
		return err
	}
	return root.Stage(filepath.Join(tree, "assets"), o.assets, leftOut)
}

// goOutput runs the go command without cgo, so that what it builds is static.
func goOutput(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Package firecracker drives Firecracker, under its official jailer.
package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/wait"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/jail"
	"glovebox/jailer/snapshot"
)

// Names in Firecracker's root, which it owns: any of them may be a trap.
const (
	apiSocket     = "api.sock"
	vsockSocket   = "vsock.sock"
	newStateName  = "state.new"
	newMemoryName = "memory.new"
)

// overhead covers Firecracker itself and some page cache for the drives.
const overhead = 128 << 20

// Name is this VMM's in records and settings.
const Name = "firecracker"

// VM is one Firecracker.
type VM struct {
	*jail.VM
	dir string
	// bootedBy is a time by which the guest had booted. It is zero after a restore.
	bootedBy time.Time
	// unsettled is set while a snapshot may have been left half made.
	unsettled bool
	// inexact is set once a diff could not be used, so that no more are tried.
	inexact bool
}

// New returns the driver of v, for the installation in dir.
func New(v *jail.VM, dir string) *VM { return &VM{VM: v, dir: dir} }

// Attach takes over a running VMM.
func (v *VM) Attach(ctx context.Context) error {
	v.unsettled = true
	defer v.noteBoot()
	return v.Find(ctx, failedWrite)
}

func (v *VM) noteBoot() {
	if v.Spec.Snapshot == "" {
		v.bootedBy = time.Now()
	}
}

// The errors are EIO, ENOSPC and EDQUOT. A guest can cause others, such as by
// writing to its read-only root.
var failedWrite = regexp.MustCompile(`Failed to execute (?:Out|Flush) virtio block request: .{0,100}Os \{ code: (?:5|28|122),`)

// limitMemory allows extra bytes beyond the VM's limit, and throttles it halfway
// through its overhead. With the limit alone, Linux before 6.13 with MGLRU kills
// a VMM whose dirty pages reach it, where it could have written them out.
func (v *VM) limitMemory(extra int64) error {
	limit, overhead := v.MemoryLimit+extra, v.MemoryLimit-v.Spec.MemoryBytes
	return errors.Join(v.Cgroup.LimitMemory(limit), v.Cgroup.ThrottleMemory(limit-overhead/2))
}

// id is the VM's, in the alphabet that the jailer accepts.
func (v *VM) id() string { return strings.ReplaceAll(v.Spec.ID, "_", "-") }

// path is where the jailer puts the root, given the jail's directory as its base.
func (v *VM) path(name string) string {
	return v.Dir.Path("firecracker", v.id(), "root", name)
}

// Start fills the jail, launches the VMM, and boots or restores the guest.
func (v *VM) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, jail.ControlTimeout)
	defer cancel()
	defer v.noteBoot()
	if err := v.Prepare(v.Spec.MemoryBytes+v.Spec.MemoryBytes/32+overhead, failedWrite); err != nil {
		return err
	}
	if err := os.MkdirAll(v.path(""), 0o700); err != nil {
		return err
	}
	if err := v.Populate(v.path("")); err != nil {
		return err
	}
	if v.Source != nil {
		v.Source.Prefetch()
		for _, name := range []string{snapshot.StateName, snapshot.MemoryName} {
			if err := v.Link(v.Source.Path(name), v.path(name)); err != nil {
				return err
			}
		}
		if v.wantsDiffs() {
			v.KeepBase(v.Source, snapshot.MemoryName)
		}
	}
	if err := v.limitMemory(0); err != nil {
		return err
	}
	if err := v.launch(ctx); err != nil {
		return err
	}
	api := v.api()
	defer api.close()
	if v.Source != nil {
		return api.load(ctx, v.Spec, v.Source, v.wantsDiffs())
	}
	return api.boot(ctx, v.Spec, v.wantsDiffs())
}

func (v *VM) launch(ctx context.Context) error {
	fileSize, err := v.FileSizeLimit()
	if err != nil {
		return err
	}
	var files hostfile.Set
	defer files.Close()
	// As a reader of its own console Firecracker gets no SIGPIPE, and it drops
	// what a full FIFO does not take.
	if err := errors.Join(
		files.Add(os.Open(os.DevNull)),
		files.Add(v.OpenConsole(unix.O_RDWR|unix.O_NONBLOCK)),
		files.Add(v.OpenConsole(unix.O_RDWR|unix.O_NONBLOCK)),
	); err != nil {
		return err
	}
	// By default it logs each request, some 30 lines for a snapshot, over what the guest printed.
	binary, args := filepath.Join(v.dir, "firecracker"), []string{"--api-sock", apiSocket, "--level", "Warn"}
	if v.Bare {
		p, err := v.Spawn(&jail.Command{
			Argv: append([]string{binary}, args...), Dir: v.path(""), Files: files,
			Before: func() error { return jail.EnterNetNS(v.Spec.NetNS) },
		})
		if p != nil {
			v.Watch(p)
		}
		return err
	}

	// The jailer is born in the cgroup, and is told nothing of it: told only the
	// version, it would move itself to a cgroup named "firecracker" if one exists.
	// It inherits the network namespace too, as it closes our descriptors.
	uid := strconv.Itoa(v.Spec.UID)
	p, err := v.Spawn(&jail.Command{Dir: "/", Files: files, Before: func() error { return jail.EnterNetNS(v.Spec.NetNS) }, Argv: append([]string{
		filepath.Join(v.dir, "jailer"), "--id", v.id(), "--exec-file", binary, "--uid", uid, "--gid", uid,
		"--chroot-base-dir", string(v.Dir), "--new-pid-ns",
		"--resource-limit", fmt.Sprintf("fsize=%d", fileSize), "--resource-limit", fmt.Sprintf("no-file=%d", jail.MaxOpenFiles),
		"--",
	}, args...)})
	if p == nil {
		return err
	}
	defer p.Close()
	stop := context.AfterFunc(ctx, p.Kill)
	status, waitErr := p.Wait()
	if stop(); err != nil || waitErr != nil {
		return errors.Join(err, waitErr)
	}
	if status != nil && *status != 0 {
		return fmt.Errorf("the jailer failed (see `glovebox doctor`): %s", jail.LastLines(v.Console()))
	}
	// The jailer's pid file is the VMM's to rewrite. The cgroup is not.
	vmm, err := v.Cgroup.FindVMM()
	if vmm == nil {
		return fmt.Errorf("%w: %s", cmp.Or(err, jail.ErrNotRunning), jail.LastLines(v.Console()))
	}
	v.Watch(vmm)
	return nil
}

// api connects on first use, and waits for a Firecracker that is not listening yet.
func (v *VM) api() *api {
	return newAPI(func(ctx context.Context) (conn net.Conn, err error) {
		err = wait.Poll(ctx, func() (bool, error) {
			if v.Cause() != "" {
				return false, jail.ErrNotRunning
			}
			c, err := hostfile.DialSocket(ctx, v.path(apiSocket))
			if err == nil {
				conn = c
			} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
				return false, nil
			}
			return true, err
		})
		return conn, err
	})
}

// Pause stops the CPUs.
func (v *VM) Pause(ctx context.Context) error { return v.setState(ctx, "Paused") }

// Resume lets them run.
func (v *VM) Resume(ctx context.Context) error { return v.setState(ctx, "Resumed") }

func (v *VM) setState(ctx context.Context, state string) error {
	api := v.api()
	defer api.close()
	if err := api.setState(ctx, state); err != nil {
		return err
	}
	// Firecracker serves requests in turn, so an abandoned snapshot is over by now.
	if v.unsettled {
		v.settle()
	}
	return nil
}

package jailer

import (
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
)

// Names in Firecracker's root, which it owns: any of them may be a trap.
const (
	apiSocket     = "api.sock"
	vsockSocket   = "vsock.sock"
	newStateName  = "state.new"
	newMemoryName = "memory.new"
)

const (
	// firecrackerOverhead covers Firecracker itself and some page cache for the drives.
	firecrackerOverhead = 128 * mib
	handshakeTimeout    = 30 * time.Second
)

var errNotPaused = errors.New("the VM is not paused")

type firecracker struct{ dir string }

func (firecracker) memoryLimit(v *vm) int64 {
	return v.spec.MemoryBytes + v.spec.MemoryBytes/32 + firecrackerOverhead
}

// The errors are EIO, ENOSPC and EDQUOT. A guest can cause others, such as by
// writing to its read-only root.
var firecrackerFailedWrite = regexp.MustCompile(`Failed to execute (?:Out|Flush) virtio block request: .{0,100}Os \{ code: (?:5|28|122),`)

func (firecracker) failedWrite() *regexp.Regexp { return firecrackerFailedWrite }

func (firecracker) snapshotSpace(v *vm) (scratch, stored int64) {
	return v.spec.MemoryBytes, v.spec.MemoryBytes
}

// limitMemory allows extra bytes beyond the VM's limit, and throttles it halfway
// through its overhead. With the limit alone, Linux before 6.13 with MGLRU kills
// a VMM whose dirty pages reach it, where it could have written them out.
func (firecracker) limitMemory(v *vm, extra int64) error {
	limit, overhead := v.memoryLimit+extra, v.memoryLimit-v.spec.MemoryBytes
	return errors.Join(v.cgroup.limitMemory(limit), v.cgroup.throttleMemory(limit-overhead/2))
}

// id is the VM's, in the alphabet that the jailer accepts.
func (firecracker) id(v *vm) string { return strings.ReplaceAll(v.spec.ID, "_", "-") }

// path is where the jailer puts the root, given the jail's folder as its base.
func (d firecracker) path(v *vm, name string) string {
	return v.jail.path("firecracker", d.id(v), "root", name)
}

func (d firecracker) start(ctx context.Context, v *vm) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	if err := os.MkdirAll(d.path(v, ""), 0o700); err != nil {
		return err
	}
	if err := v.populate(d.path(v, "")); err != nil {
		return err
	}
	if v.source != nil {
		for _, name := range []string{stateName, memoryName} {
			if err := v.jail.cache().link(v.source.path(name), d.path(v, name)); err != nil {
				return err
			}
		}
	}
	if err := d.limitMemory(v, 0); err != nil {
		return err
	}
	if err := d.launch(ctx, v); err != nil {
		return err
	}
	api := d.api(v)
	defer api.close()
	if v.source != nil {
		return api.load(ctx, v.spec, v.source)
	}
	return api.boot(ctx, v.spec)
}

func (d firecracker) launch(ctx context.Context, v *vm) error {
	fileSize, err := v.fileSizeLimit()
	if err != nil {
		return err
	}
	var files openFiles
	defer files.close()
	// As a reader of its own console Firecracker gets no SIGPIPE, and it drops
	// what a full FIFO does not take.
	if err := errors.Join(
		files.add(os.Open(os.DevNull)),
		files.add(v.console.writer(unix.O_RDWR|unix.O_NONBLOCK)),
		files.add(v.console.writer(unix.O_RDWR|unix.O_NONBLOCK)),
	); err != nil {
		return err
	}
	binary, args := filepath.Join(d.dir, "firecracker"), []string{"--api-sock", apiSocket}
	if v.bare {
		p, err := v.spawn(&command{
			argv: append([]string{binary}, args...), dir: d.path(v, ""), files: files,
			before: func() error { return enterNetNS(v.spec.NetNS) },
		})
		if p != nil {
			v.watch(p)
		}
		return err
	}

	// The jailer is born in the cgroup, and is told nothing of it: told only the
	// version, it would move itself to a cgroup named "firecracker" if one exists.
	// It inherits the network namespace too, as it closes our descriptors.
	uid := strconv.Itoa(v.spec.UID)
	p, err := v.spawn(&command{dir: "/", files: files, before: func() error { return enterNetNS(v.spec.NetNS) }, argv: append([]string{
		filepath.Join(d.dir, "jailer"), "--id", d.id(v), "--exec-file", binary, "--uid", uid, "--gid", uid,
		"--chroot-base-dir", string(v.jail), "--new-pid-ns",
		"--resource-limit", fmt.Sprintf("fsize=%d", fileSize), "--resource-limit", fmt.Sprintf("no-file=%d", maxOpenFiles),
		"--",
	}, args...)})
	if p == nil {
		return err
	}
	defer p.close()
	stop := context.AfterFunc(ctx, p.kill)
	status, waitErr := p.wait()
	if stop(); err != nil || waitErr != nil {
		return errors.Join(err, waitErr)
	}
	if status != nil && *status != 0 {
		return fmt.Errorf("the jailer failed (see `glovebox doctor`): %s", lastLines(v.console.tail()))
	}
	// The jailer's pid file is the VMM's to rewrite. The cgroup is not.
	vmm, err := v.cgroup.findVMM()
	if err != nil {
		return fmt.Errorf("%w: %s", err, lastLines(v.console.tail()))
	}
	v.watch(vmm)
	return nil
}

// api connects on first use, and waits for a Firecracker that is not listening yet.
func (d firecracker) api(v *vm) *firecrackerAPI {
	return newFirecrackerAPI(func(ctx context.Context) (conn net.Conn, err error) {
		err = await(ctx, func() (bool, error) {
			if v.Cause() != "" {
				return false, ErrNotRunning
			}
			c, err := dialSocket(ctx, d.path(v, apiSocket))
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

func (firecracker) attach(v *vm) { v.unsettled = true }

func (d firecracker) dial(ctx context.Context, v *vm) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := dialSocket(ctx, d.path(v, vsockSocket))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = vsockHandshake(conn); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// vsockHandshake reads a byte at a time, since the guest's first bytes follow the reply.
func vsockHandshake(conn net.Conn) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", agentPort); err != nil {
		return err
	}
	var reply [32]byte
	for i := range reply {
		if _, err := conn.Read(reply[i : i+1]); err != nil {
			return fmt.Errorf("the guest agent is not listening: %w", err)
		}
		if reply[i] == '\n' && string(reply[:3]) == "OK " {
			return nil
		} else if reply[i] == '\n' {
			break
		}
	}
	return errors.New("the VMM sent a malformed vsock handshake")
}

func (d firecracker) pause(ctx context.Context, v *vm) error  { return d.setState(ctx, v, "Paused") }
func (d firecracker) resume(ctx context.Context, v *vm) error { return d.setState(ctx, v, "Resumed") }

func (d firecracker) setState(ctx context.Context, v *vm, state string) error {
	api := d.api(v)
	defer api.close()
	if err := api.setState(ctx, state); err != nil {
		return err
	}
	// Firecracker serves requests in turn, so an abandoned snapshot is over by now.
	if v.unsettled {
		d.settle(v)
	}
	return nil
}

func (d firecracker) snapshot(ctx context.Context, v *vm, w *snapshotWriter) error {
	api := d.api(v)
	defer api.close()
	if paused, err := api.paused(ctx); err != nil {
		return err
	} else if !paused {
		return errNotPaused
	}
	if err := awaitRestorableTSC(ctx, kernelRelease(), v.bootedBy); err != nil {
		return err
	}
	// The memory goes through page cache that is charged to the VM.
	v.unsettled = true
	if err := d.limitMemory(v, v.spec.MemoryBytes); err != nil {
		return err
	}
	err := api.save(ctx)
	if errors.As(err, new(linkError)) {
		return err
	}
	defer d.settle(v)
	if err != nil {
		return err
	}
	// These are copied, not moved: Firecracker could have kept them open for writing.
	if w.State, err = takeFile(w, stateName, d.path(v, newStateName), 1, maxDeviceState); err != nil {
		return err
	}
	memory, err := takeFile(w, memoryName, d.path(v, newMemoryName), v.spec.MemoryBytes, v.spec.MemoryBytes)
	w.Memory = &memory
	return err
}

func takeFile(w *snapshotWriter, name, path string, least, most int64) (savedFile, error) {
	f, err := openUntrusted(path, unix.O_NOFOLLOW)
	if err != nil {
		return savedFile{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return savedFile{}, err
	}
	if info.Size() < least || info.Size() > most {
		return savedFile{}, fmt.Errorf("the VMM wrote a %s file of %d bytes", name, info.Size())
	}
	return w.copyFile(name, f, info.Size())
}

// settle removes the files of a snapshot, and then the room made for them.
func (d firecracker) settle(v *vm) {
	err := errors.Join(os.RemoveAll(d.path(v, newStateName)), os.RemoveAll(d.path(v, newMemoryName)), d.limitMemory(v, 0))
	if v.unsettled = err != nil; v.unsettled {
		v.vmm.host.Logger.Warn("cannot clean up after a snapshot", "vm", v.spec.ID, "error", err)
	}
}

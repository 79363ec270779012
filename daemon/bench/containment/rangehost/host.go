// Package rangehost is the disposable machine of the containment range: a root
// in memory, with its own processes, environment and resource limits, on the
// host side of a sealed network. Every sandbox under test starts there.
//
// A program that imports this package is started again to be that machine's
// first process, and its command server. Those copies never reach main.
package rangehost

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/sealed"
	"glovebox/jailer/cgroup"
)

const (
	// Operator is the uid and gid of the range's user. It is just below those
	// of VMs, so it is no account of the real machine.
	Operator = 1_899_999_999
	// Home is that user's directory.
	Home = "/home/operator"
	// Path is the PATH of every command.
	Path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

	// memoryBesideRoot is what the range may take beyond a full root.
	memoryBesideRoot = 1 << 30
	cpuLimit         = 2
	taskLimit        = 2048
)

// Config says what the root is made of.
type Config struct {
	// Image is a squashfs of Debian.
	Image string
	// Size is the room in the root. What is written there counts as the range's memory.
	Size int64
	// Copies maps a path in the range to the file or directory that it copies.
	Copies map[string]string
	// Libraries are copied too, unless the image has one of the same name.
	Libraries []string
	// CgroupParent is as in jailer.Host.
	CgroupParent string
}

// Host is a running machine.
type Host struct {
	// Root is its file system. No symlink leads out of it.
	Root *os.Root

	enclosure *cgroup.Enclosure
	first     *exec.Cmd
	server    *rpc.Client
	log       bytes.Buffer // read only after first has been waited for
}

// Start builds a machine. dir is an empty directory, on which it mounts its root
// where no one else sees that.
func Start(ctx context.Context, n *sealed.Network, dir string, c Config) (*Host, error) {
	h := &Host{}
	if err := h.start(ctx, n, dir, c); err != nil {
		closeErr := h.Close()
		if said := strings.TrimSpace(h.log.String()); said != "" && ctx.Err() == nil {
			err = errors.New(said)
		}
		return nil, errors.Join(fmt.Errorf("build the range's host: %w", err), closeErr)
	}
	return h, nil
}

func (h *Host) start(ctx context.Context, n *sealed.Network, dir string, c Config) (err error) {
	if h.enclosure, err = cgroup.NewEnclosure(c.CgroupParent, c.Size+memoryBesideRoot, cpuLimit, taskLimit); err != nil {
		return err
	}
	plan, err := json.Marshal(buildPlan{Config: c, Dir: dir, Cgroups: h.enclosure.Dirs()})
	if err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	h.server = rpc.NewClient(os.NewFile(uintptr(pair[0]), "range"))
	theirs := os.NewFile(uintptr(pair[1]), "range")
	first := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{programName, "build"}, Env: []string{"PATH=" + os.Getenv("PATH") + ":" + Path},
		Stdin: bytes.NewReader(plan), Stderr: &h.log, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS, Setsid: true, Pdeathsig: unix.SIGKILL,
		},
	}
	err = n.OnHost(func() error { return h.enclosure.Start(first) })
	theirs.Close()
	if err != nil {
		return err
	}
	h.first = first
	if _, err := h.Run(ctx, Command{Argv: []string{"true"}, Timeout: time.Minute}); err != nil {
		return err
	}
	h.Root, err = os.OpenRoot(h.Outside("/"))
	return err
}

// Outside names a file of the range from outside. An absolute symlink in it
// would lead to the real machine, so use it only on what no sandbox could change.
func (h *Host) Outside(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", h.first.Process.Pid, path)
}

// Run runs a command. A status other than zero is not an error.
func (h *Host) Run(ctx context.Context, c Command) (Result, error) {
	var r Result
	if err := h.call(ctx, "Run", c, &r); err != nil {
		return Result{}, err
	}
	return r, nil
}

// Stop ends a command that was left running, by its Result's PID.
func (h *Host) Stop(ctx context.Context, pid int) error { return h.call(ctx, "Stop", pid, new(bool)) }

func (h *Host) call(ctx context.Context, method string, request, reply any) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case call := <-h.server.Go("Server."+method, request, reply, nil).Done:
		return call.Error
	}
}

// Close ends every process of the machine, and with them its files.
func (h *Host) Close() error {
	if h.Root != nil {
		h.Root.Close()
	}
	if h.server != nil {
		h.server.Close()
	}
	if h.first != nil {
		_ = h.first.Process.Kill()
		_ = h.first.Wait()
	}
	if h.enclosure == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return h.enclosure.Remove(ctx)
}

// Package worker starts this program again for one job on hostile input. The
// worker has its own uid and namespaces, no network, no capabilities, a seccomp
// filter, and a root with only the mounts that it is given. It ends with its
// parent, and nothing that it says or writes is trusted.
//
// A worker starts as root and confines itself, so unlike a program of package
// confine it may be linked dynamically, and may run the programs in its root.
package worker

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/internal/text"
)

// Command is a worker to start.
type Command struct {
	// Name is the process's name, which a package's init must answer to with Is.
	Name string
	// UID comes from jailer.AllocateUID, and is the gid too.
	UID    int
	Mounts []Mount
	// Env is the whole environment.
	Env []string
	// Files are what Enter returns.
	Files []*os.File
}

// Mount shows a file or directory of the host at To, with these mount flags.
type Mount struct {
	From, To string
	Flags    uintptr
}

// setup is what Enter needs of a Command. It travels as JSON in setupVariable.
type setup struct {
	UID, Files int
	Mounts     []Mount
}

const setupVariable = "GLOVEBOX_WORKER"

// ErrCutShort is for Run's talk to return when the worker's output ends early, or makes no sense.
var ErrCutShort = errors.New("ended early")

// Run starts c, and calls talk with its standard input and output. It returns
// talk's error once the worker is gone, with all that it started.
func Run(ctx context.Context, c Command, talk func(in io.Writer, out *bufio.Reader) error) error {
	encoded, err := json.Marshal(setup{c.UID, len(c.Files), c.Mounts})
	if err != nil {
		return err
	}
	parentAlive, held, err := os.Pipe()
	if err != nil {
		return err
	}
	defer parentAlive.Close()
	defer held.Close()
	var log text.Tail
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env = []string{c.Name}, append([]string{setupVariable + "=" + string(encoded)}, c.Env...)
	cmd.Stderr, cmd.ExtraFiles = &log, append([]*os.File{parentAlive}, c.Files...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
	in, inErr := cmd.StdinPipe()
	out, err := cmd.StdoutPipe()
	if err = errors.Join(inErr, err); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start %s, which needs root: %w", c.Name, err)
	}
	err = talk(in, bufio.NewReader(out))
	_ = cmd.Process.Kill()
	status := cmp.Or(cmd.Wait(), errors.New("exit status 0"))
	if !errors.Is(err, ErrCutShort) {
		return err
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s %w: %w: %s", c.Name, err, status, log.String())
}

package runcmd

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"glovebox/cmd/glovebox/internal/exit"
)

// detachedVariable marks the process that reexecDetached starts.
const detachedVariable = "GLOVEBOX_MCP_DETACHED"

// reexecDetached runs this command again, in a process session of its own.
//
// MCP clients send SIGKILL to their server, or to its process group, within a
// second or two of leaving, and saving a workspace can take longer. Here that
// kills only this process. The other is told by SIGTERM, and saves the work.
func reexecDetached() error {
	// The kernel sends Pdeathsig when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	cmd := exec.Command(program, os.Args[1:]...)
	cmd.Env = append(os.Environ(), detachedVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // it may have ended
		}
	}()
	err = cmd.Wait()
	if ended, ok := errors.AsType[*exec.ExitError](err); ok && ended.Exited() {
		return exit.Code(ended.ExitCode())
	}
	return err
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"glovebox/internal/sealed"
	"glovebox/internal/wait"
	"glovebox/jailer/firecracker"
)

// command is a glovebox command, to start on its network's host.
type command struct {
	*exec.Cmd
	network *sealed.Network
}

// command returns one with a clean environment.
func (d *demo) command(ctx context.Context, args ...string) command {
	cmd := exec.CommandContext(ctx, d.binary, args...)
	cmd.Dir, cmd.Stderr = d.dir, os.Stderr
	cmd.Env = append(d.network.Env(), "PATH="+os.Getenv("PATH"), "HOME="+d.dir, "GLOVEBOX_STATE_DIR="+d.stateDir)
	for _, name := range []string{"GLOVEBOX_ASSETS_DIR", "GLOVEBOX_VMM"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	cmd.Env = append(cmd.Env, d.env...)
	// Its own group, so that one Ctrl-C reaches it once.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	return command{cmd, d.network}
}

func (c command) run() error {
	err := c.network.Start(c.Cmd)
	if err == nil {
		err = c.Wait()
	}
	if err != nil {
		return fmt.Errorf("glovebox %s: %w", c.Args[1], err)
	}
	return nil
}

// quietly shows what it printed only if it fails.
func (c command) quietly() error {
	var out strings.Builder
	c.Stdout, c.Stderr = &out, &out
	if err := c.run(); err != nil {
		return fmt.Errorf("%w\n%s", err, &out)
	}
	return nil
}

func (d *demo) output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	cmd := d.command(ctx, args...)
	cmd.Stdout = &out
	err := cmd.run()
	return strings.TrimSpace(out.String()), err
}

func (d *demo) write(name, text string) error {
	return os.WriteFile(filepath.Join(d.dir, name), []byte(text), 0o600)
}

// vmmFlags let a daemon run without KVM.
func vmmFlags() []string {
	if err := firecracker.CheckKVM(); err != nil && os.Getenv("GLOVEBOX_VMM") == "" {
		fmt.Fprintf(os.Stderr, "Firecracker cannot run here: %v.\n", err)
		return []string{"--vmm", "qemu"}
	}
	return nil
}

// serve starts a daemon, which runs until stop.
func (d *demo) serve(ctx context.Context, isReady func() bool, flags ...string) (stop func(), err error) {
	serving, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	ended, setEnded := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { setEnded(d.command(serving, append([]string{"serve"}, flags...)...).run()) }()
	stop = func() {
		interrupt()
		<-ended.Done()
	}
	if err = wait.Poll(ctx, func() (bool, error) { return isReady(), context.Cause(ended) }); err != nil {
		stop()
	}
	return stop, err
}

// endSessions comes before a daemon's stop, which they would outlive.
func (d *demo) endSessions(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	ids, err := d.output(ctx, "session", "list", "--quiet")
	for id := range strings.FieldsSeq(ids) {
		_, failed := d.output(ctx, "session", "kill", id)
		err = errors.Join(err, failed)
	}
	return err
}

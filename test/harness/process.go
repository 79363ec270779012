package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Result is how a command ended. Code is 128 plus the signal that killed it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("status %d\n--- stdout\n%s\n--- stderr\n%s", r.Code, r.Stdout, r.Stderr)
}

// Process is a command that runs on the host.
type Process struct {
	Cmd            *exec.Cmd
	host           *Host
	stdout, stderr buffer
	done           chan struct{}
}

// Command returns a glovebox command, to adjust and give to StartCmd.
func (h *Host) Command(args ...string) *exec.Cmd { return h.Program(h.Binary, args...) }

// Program is Command for another program.
func (h *Host) Program(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = h.Dir, append([]string(nil), h.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	return cmd
}

// Run runs glovebox to its end.
func (h *Host) Run(args ...string) Result {
	h.t.Helper()
	return h.Start(args...).Wait()
}

// MustRun runs glovebox, requires success, and returns its standard output.
func (h *Host) MustRun(args ...string) string {
	h.t.Helper()
	r := h.Run(args...)
	if r.Code != 0 {
		h.t.Fatalf("glovebox %s: %s", strings.Join(args, " "), r)
	}
	return r.Stdout
}

// Start starts glovebox.
func (h *Host) Start(args ...string) *Process {
	h.t.Helper()
	return h.StartCmd(h.Command(args...))
}

// StartCmd starts cmd on the host, and records whichever of its outputs are not
// set. It is killed when the test ends.
func (h *Host) StartCmd(cmd *exec.Cmd) *Process {
	h.t.Helper()
	p := &Process{Cmd: cmd, host: h, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	// A child that outlives the command may hold its outputs open.
	cmd.WaitDelay = 10 * time.Second
	h.check(h.Net.Start(cmd))
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	h.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.done
	})
	return p
}

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

func (p *Process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal to the process alone.
func (p *Process) Signal(signal os.Signal) {
	p.host.t.Helper()
	if err := p.Cmd.Process.Signal(signal); err != nil {
		p.host.t.Fatalf("signal %s: %v: %s", p.Cmd, err, p.Wait())
	}
}

// Wait waits for the end. After Patience it fails the test, with the stacks of
// the process's goroutines.
func (p *Process) Wait() Result {
	p.host.t.Helper()
	select {
	case <-p.done:
	case <-time.After(StepTimeout()):
		p.giveUp("its end")
	}
	code := p.Cmd.ProcessState.ExitCode()
	if status, ok := p.Cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return Result{p.Stdout(), p.Stderr(), code}
}

// WaitFor waits until either output holds text.
func (p *Process) WaitFor(text string) {
	p.host.t.Helper()
	p.until(fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text) })
}

func (p *Process) until(what string, ready func() bool) {
	p.host.t.Helper()
	ok := false
	if !poll(StepTimeout(), func() bool { ended := p.ended(); ok = ready(); return ok || ended }) {
		p.giveUp(what)
	}
	if !ok {
		p.host.t.Fatalf("%s ended before %s: %s", p.Cmd, what, p.Wait())
	}
}

func (p *Process) giveUp(what string) {
	p.host.t.Helper()
	_ = p.Cmd.Process.Signal(syscall.SIGQUIT)
	poll(10*time.Second, p.ended)
	p.host.t.Fatalf("%s: gave up waiting for %s\n--- stdout\n%s\n--- stderr\n%s", p.Cmd, what, p.Stdout(), p.Stderr())
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

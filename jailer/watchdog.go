package jailer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"glovebox/jailer/internal/jail"
)

// A parent-death signal does not survive Firecracker's jailer. So while a process
// has throwaway VMs, one more copy of its program reads their names from a pipe,
// and destroys those that are left when the pipe closes.

const watchdogName = "glovebox-watchdog"

// init makes any program that imports this package, a test too, its own watchdog.
func init() {
	if len(os.Args) == 1 && os.Args[0] == watchdogName {
		// A service manager signals every process of a unit at once.
		signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		runWatchdog(os.Stdin)
		os.Exit(0)
	}
}

// watchOrder adds a jail, or with no Spec withdraws it.
type watchOrder struct {
	Jail jail.Dir
	Spec *Spec
}

func runWatchdog(orders io.Reader) {
	jails := map[jail.Dir]*Spec{}
	for in := json.NewDecoder(orders); ; {
		var order watchOrder
		if in.Decode(&order) != nil {
			break
		}
		if jails[order.Jail] = order.Spec; order.Spec == nil {
			delete(jails, order.Jail)
		}
	}
	var wg sync.WaitGroup
	for j, spec := range jails {
		// Nobody is left to tell of a failure. The owner's records bring the next start here.
		wg.Go(func() { _ = j.Destroy(context.Background(), *spec) })
	}
	wg.Wait()
}

var watchdog = watchdogClient{jails: map[jail.Dir]*Spec{}}

type watchdogClient struct {
	mu     sync.Mutex // guards all
	jails  map[jail.Dir]*Spec
	cmd    *exec.Cmd
	orders io.Writer
}

// add does not wait for the watchdog to be up: the pipe keeps the order.
func (w *watchdogClient) add(j jail.Dir, spec Spec) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jails[j] = &spec
	if w.cmd != nil && w.send(j) == nil {
		return nil
	}
	if err := w.restart(); err != nil {
		return fmt.Errorf("start the watchdog: %w", err)
	}
	return nil
}

func (w *watchdogClient) remove(j jail.Dir) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.jails[j] == nil {
		return
	}
	if delete(w.jails, j); len(w.jails) == 0 {
		w.stop()
	} else if w.cmd == nil || w.send(j) != nil {
		_ = w.restart() // the next add tries again, and reports it
	}
}

func (w *watchdogClient) send(j jail.Dir) error {
	return json.NewEncoder(w.orders).Encode(watchOrder{j, w.jails[j]})
}

func (w *watchdogClient) restart() error {
	w.stop()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{watchdogName}, Env: []string{}, Dir: "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	orders, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	w.cmd, w.orders = cmd, orders
	for j := range w.jails {
		if err := w.send(j); err != nil {
			return err
		}
	}
	return nil
}

// stop kills the watchdog before its pipe closes, so that it destroys nothing.
func (w *watchdogClient) stop() {
	if w.cmd != nil {
		_ = w.cmd.Process.Kill()
		_ = w.cmd.Wait()
		w.cmd = nil
	}
}

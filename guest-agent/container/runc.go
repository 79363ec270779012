// Package container stands in front of runc, so that whatever starts a container in the
// guest gives it the gateway's CA and the session's package indexes, and takes the CA
// back when the container ends.
package container

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

const (
	// Wrapper comes before every one of Runtimes on the usual PATH, and on sudo's.
	Wrapper = "/usr/local/sbin/runc"
	// EnvFile has the variables for containers, as JSON. It is beside the CA.
	EnvFile = "container-env.json"
)

// Runtimes are where the real runc may be.
var Runtimes = []string{"/usr/local/bin/runc", "/usr/sbin/runc", "/usr/bin/runc", "/sbin/runc", "/bin/runc"}

// Runc is the wrapper.
type Runc struct {
	// Given is the guest's directory with the CA, and Records the wrapper's own.
	Given, Records string
	// Runtimes are tried in order.
	Runtimes []string
}

// Main takes runc's arguments, and returns its exit status.
func (r Runc) Main(args []string) int {
	status, err := r.run(args)
	if err != nil {
		warn(err)
		return cmp.Or(status, 1)
	}
	return status
}

func warn(err error) { fmt.Fprintln(os.Stderr, "glovebox:", err) }

func (r Runc) run(args []string) (status int, err error) {
	found := slices.IndexFunc(r.Runtimes, func(path string) bool { return syscall.Access(path, 1) == nil })
	if found < 0 {
		return 127, errors.New("runc is not installed")
	}
	argv, c := append([]string{r.Runtimes[found]}, args...), parse(args)
	switch {
	case c.id == "":
	case c.verb == "create" || c.verb == "run":
		// runc gives the better account of a bad bundle, and a container may not need the network.
		if err := r.equip(c); err != nil {
			warn(fmt.Errorf("the container may not trust the gateway: %w", err))
		}
		if c.verb == "run" && !c.detached {
			status, err = supervise(argv)
			// An error fails a build step, whose layer would keep the CA.
			return status, errors.Join(err, r.strip(c))
		}
	case c.verb == "exec" && c.process != "":
		if err := r.equipProcess(c); err != nil {
			warn(fmt.Errorf("the process may not trust the gateway: %w", err))
		}
	case c.verb == "delete":
		if status, err = supervise(argv); status == 0 && err == nil {
			// The container is gone, and its engine must hear that.
			if err := r.strip(c); err != nil {
				warn(err)
			}
		}
		return status, err
	}
	return 126, &os.PathError{Op: "run", Path: argv[0], Err: syscall.Exec(argv[0], argv, os.Environ())}
}

// supervise runs a program as if in this one's place: it gets every descriptor and signal,
// and dies with this process.
func supervise(argv []string) (status int, err error) {
	// The parent whose death counts is the thread.
	runtime.LockOSThread()
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	defer signal.Stop(signals)
	child, err := os.StartProcess(argv[0], argv, &os.ProcAttr{
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	})
	if err != nil {
		return 126, err
	}
	go func() {
		for s := range signals {
			// Go preempts with SIGURG.
			if s != syscall.SIGCHLD && s != syscall.SIGURG {
				_ = child.Signal(s)
			}
		}
	}()
	state, err := child.Wait()
	if err != nil {
		return 0, err
	}
	if ended := state.Sys().(syscall.WaitStatus); ended.Signaled() {
		return 128 + int(ended.Signal()), nil
	}
	return state.ExitCode(), nil
}

// command is what the wrapper needs of runc's command line.
type command struct {
	verb, id              string
	root, bundle, process string
	detached              bool
}

var flagsWithValues = strings.Fields(`root log log-format criu rootless b bundle console-socket pidfd-socket pid-file preserve-fds
	cwd e env u user g additional-gids p process process-label apparmor c cap cgroup`)

func parse(args []string) command {
	c := command{root: "/run/runc", bundle: "."}
	for len(args) > 0 && (c.verb != "exec" || c.id == "") {
		arg := args[0]
		args = args[1:]
		if !strings.HasPrefix(arg, "-") {
			if c.verb == "" {
				c.verb = arg
			} else if c.id == "" {
				c.id = arg
			}
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !hasValue && len(args) > 0 && slices.Contains(flagsWithValues, name) {
			value, args = args[0], args[1:]
		}
		switch name {
		case "root":
			c.root = filepath.Clean(value)
		case "b", "bundle":
			c.bundle = value
		case "p", "process":
			c.process = value
		case "d", "detach":
			c.detached = value != "false"
		case "h", "help":
			return command{}
		}
	}
	return c
}

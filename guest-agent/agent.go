// Package guestagent is PID 1 of a guest: it boots the machine, then serves the
// guest protocol until the VM is destroyed.
package guestagent

import (
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/control"
	"glovebox/guest-agent/files"
	"glovebox/guest-agent/machine"
	"glovebox/guest-agent/modprobe"
	"glovebox/guest-agent/process"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	window     = 1 << 20
	maxRequest = 16 << 20
)

// Programs are what the agent is when it is run under another name. Each takes its
// arguments, and returns its exit status.
var Programs = map[string]func(args []string) int{"modprobe": modprobe.Main, "runc": machine.Runc.Main}

// Run returns only an error, and only outside a guest. In a guest a failure goes to
// the console and ends the VM. So does a panic: the kernel panics when PID 1 exits.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this program is the init of a Glovebox VM, and does not run on a host; use `glovebox run`")
	}
	log.SetFlags(0)
	log.SetPrefix("glovebox-agent: ")
	// Go would exit on these. Ignoring them instead would pass to every child.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT, syscall.SIGPIPE)
	runtime.GOMAXPROCS(min(runtime.NumCPU(), 2))
	process.RelaxTimers()

	err := serve()
	log.Printf("fatal: %v", err)
	machine.Halt()
	return err
}

func serve() error {
	m, err := machine.Boot()
	if err != nil {
		return err
	}
	session := account.NewSession(m.Accounts, account.Defaults{Dir: machine.Workspace})
	processes := process.New(session, process.NewCgroups(m.Workload, m.MaxPids))
	guest, err := control.New(m, session, processes)
	if err != nil {
		return err
	}
	server := grpc.NewServer(
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.MaxRecvMsgSize(maxRequest),
		// Workers keep the stacks that they have grown.
		grpc.NumStreamWorkers(2),
		// An idle guest has no timer to wake for.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: math.MaxInt64}),
	)
	guestv1.RegisterGuestServiceServer(server, guest)
	v1.RegisterProcessServiceServer(server, processes)
	v1.RegisterFileServiceServer(server, files.New(session))

	go machine.FollowHostClock()
	warmUp(m, session, processes)
	listener, err := m.Listen()
	if err != nil {
		return fmt.Errorf("listen for the host: %w", err)
	}
	return fmt.Errorf("serve the host: %w", server.Serve(listener))
}

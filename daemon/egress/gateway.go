package egress

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"glovebox/internal/transport"
	"glovebox/internal/wait"
	"glovebox/jailer"
	"glovebox/jailer/confine"
	"glovebox/network/netns"
)

const (
	// A gateway's memory limit covers what a guest can leave unread, in the
	// process and in its sockets.
	baseMemory          = 128 << 20
	memoryPerConnection = 640 << 10
	// After a burst, a gateway that keeps failing is started once a second.
	startBurst = 3
)

var (
	errClosed   = errors.New("the gateway is closed")
	errDetached = errors.New("the engine has let go of the gateway")
)

// Gateway is the engine's handle on one VM's gateway, whether or not a process runs.
type Gateway struct {
	*Service
	vm      VM
	session Session
	logger  hclog.Logger

	// ctx ends with errClosed or errDetached, and done is closed after it.
	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
	// link is nil while no process runs.
	link atomic.Pointer[link]
}

// Open gives a VM its network. It takes over the process that an earlier engine
// left, and does not wait for it to answer.
func (s *Service) Open(vm VM, session Session) (*Gateway, error) {
	g := &Gateway{Service: s, vm: vm, session: session, logger: s.config.Logger.With("session", session.ID), done: make(chan struct{})}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	sockets, err := g.adoptOrListen()
	if err != nil {
		g.cancel(err)
		return nil, fmt.Errorf("open the gateway: %w", err)
	}
	go g.supervise(sockets)
	return g, nil
}

// Sync returns once what the session's rules or an ended grant withdraw is closed,
// and the events so far are handed to the journal. A gateway that does not see to
// that in time is killed.
func (g *Gateway) Sync() error {
	if l := g.link.Load(); l != nil {
		return l.update()
	}
	return nil
}

// Detach lets go of a VM that keeps running. Its streams carry on.
func (g *Gateway) Detach() { g.end(errDetached) }

// Close resets the guest's connections, takes the last events, and ends the process.
func (g *Gateway) Close() { g.end(errClosed) }

func (g *Gateway) end(cause error) {
	g.cancel(cause)
	<-g.done
}

// adoptOrListen sets g.link, or else returns the sockets to wait on.
func (g *Gateway) adoptOrListen() (netns.Sockets, error) {
	dir, err := jailer.SidecarDir(g.vm.Host, g.vm.Spec.ID)
	if err != nil {
		return netns.Sockets{}, err
	}
	var conn net.Conn
	err = withSocketPath(dir, func(path string) (err error) {
		conn, err = net.Dial("unix", path)
		return err
	})
	if err == nil {
		g.link.Store(newLink(g, conn))
		return netns.Sockets{}, nil
	}
	// A process that has stopped listening may still be relaying.
	if err := g.Kill(g.vm); err != nil {
		return netns.Sockets{}, err
	}
	return g.listen()
}

// withSocketPath calls use with a path of the control socket that fits in an address.
func withSocketPath(dir string, use func(path string) error) error {
	return transport.WithShortName(filepath.Join(dir, "gateway.sock"), use)
}

// listen outwaits a child between fork and exec, which holds copies of the last sockets.
func (g *Gateway) listen() (sockets netns.Sockets, err error) {
	ctx, cancel := context.WithTimeout(g.ctx, time.Second)
	defer cancel()
	_ = wait.Poll(ctx, func() (bool, error) {
		sockets, err = g.vm.Namespace.OpenSockets()
		return err == nil, nil
	})
	return sockets, err
}

// supervise serves each process in turn, and holds the guest's sockets only between them.
func (g *Gateway) supervise(sockets netns.Sockets) {
	defer close(g.done)
	starts := rate.NewLimiter(1, startBurst)
	for {
		if g.link.Load() == nil {
			err := sockets.Wait(g.ctx)
			if err == nil {
				err = starts.Wait(g.ctx)
			}
			if err == nil {
				err = g.start(sockets)
			}
			if sockets.Close(); err != nil && g.ctx.Err() == nil {
				g.logger.Error("the gateway did not start", "error", err)
			}
		}
		if l := g.link.Load(); l != nil {
			l.serve()
			g.link.Store(nil)
		}
		for {
			if g.ctx.Err() != nil {
				return
			}
			var err error
			if sockets, err = g.listen(); err == nil {
				break
			}
			g.logger.Error("the session has no network, and will be tried again", "error", err)
			_ = wait.Sleep(g.ctx, g.config.ReplyTimeout)
		}
	}
}

func (s *Service) memoryLimit() int64 { return baseMemory + memoryPerConnection*s.settings.Connections }

func (vm VM) cpus() int { return vm.Spec.VCPUs + 1 }

func (s *Service) sidecar(vm VM) (jailer.Sidecar, error) {
	return jailer.OpenSidecar(vm.Host, vm.Spec, s.memoryLimit(), vm.cpus())
}

// Kill returns once vm has no gateway process. It takes the place of Sync for a
// VM that could not be taken over, and needs no Namespace.
func (s *Service) Kill(vm VM) error {
	dir, err := jailer.SidecarDir(vm.Host, vm.Spec.ID)
	if err == nil {
		_, err = os.Stat(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	sidecar, err := s.sidecar(vm)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return sidecar.Cgroup.Kill(ctx)
}

// start hands the sockets to a new process, and sets g.link.
func (g *Gateway) start(sockets netns.Sockets) error {
	sidecar, err := g.sidecar(g.vm)
	if err != nil {
		return err
	}
	control, conn, err := openControl(sidecar.Dir)
	if err != nil {
		return err
	}
	defer control.Close()
	output, err := confine.LogOutput(g.logger, "the gateway printed")
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	defer output.Close()
	_, err = confine.Start(confine.Command{
		Program: g.program, UID: sidecar.UID, Cgroup: sidecar.Cgroup, Output: output, Files: append([]*os.File{control}, sockets[:]...),
		// It cannot read its cgroup's limits. A huge page would be most of an idle gateway's memory.
		Env: []string{fmt.Sprint("GOMAXPROCS=", min(g.vm.cpus(), runtime.NumCPU())), fmt.Sprint("GOMEMLIMIT=", g.memoryLimit()/3*2), "GOGC=400", "GODEBUG=disablethp=1"},
	})
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	g.session.Log.ForgetOpenings()
	g.link.Store(newLink(g, conn))
	return nil
}

// openControl makes the socket that a gateway listens on, and a first connection to it.
func openControl(dir string) (control *os.File, conn net.Conn, err error) {
	err = withSocketPath(dir, func(path string) error {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		if control, err = listener.File(); err != nil {
			return err
		}
		if conn, err = net.Dial("unix", path); err != nil {
			control.Close()
		}
		return err
	})
	return control, conn, err
}

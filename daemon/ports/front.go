package ports

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"glovebox/daemon/api"
	"glovebox/daemon/front/link"
	"glovebox/internal/wait"
	"glovebox/jailer"
	"glovebox/jailer/confine"
)

const (
	// restartDelay keeps a front that cannot run from spinning.
	restartDelay = 250 * time.Millisecond
	// maxLinkConnections bounds what a front that was taken over can hold open in the engine.
	maxLinkConnections = 4096
)

// Front is the process that has the ports, through its restarts.
type Front struct {
	ports  *Ports
	api    *api.Server
	logger hclog.Logger
	// stopping asks for a graceful end, and killing for one at once.
	stopping, killing context.Context
	stop, kill        context.CancelFunc
	done              chan struct{}
}

// Serve starts the front, unless there is no port.
func (all *Ports) Serve(server *api.Server, logger hclog.Logger) (*Front, error) {
	f := &Front{ports: all, api: server, logger: logger, done: make(chan struct{})}
	f.killing, f.kill = context.WithCancel(context.Background())
	f.stopping, f.stop = context.WithCancel(f.killing)
	if len(all.ports) == 0 {
		close(f.done)
		return f, nil
	}
	await, err := f.start()
	if err != nil {
		return nil, fmt.Errorf("start the front: %w", err)
	}
	for _, p := range all.ports {
		logger.Info("listening", "listener", p.name, "address", p.address.String(), "tls", p.pair != nil)
	}
	go func() {
		defer close(f.done)
		for {
			if err == nil {
				err = await()
			}
			if f.stopping.Err() != nil {
				return
			}
			logger.Error("the front is down, and will be started again", "error", err)
			if wait.Sleep(f.stopping, restartDelay) != nil {
				return
			}
			await, err = f.start()
		}
	}()
	return f, nil
}

// Stop closes the ports, and waits for their requests until ctx ends. It can be repeated.
func (f *Front) Stop(ctx context.Context) {
	f.stop()
	select {
	case <-f.done:
	case <-ctx.Done():
	}
}

// Kill returns once the process is gone.
func (f *Front) Kill() {
	f.kill()
	<-f.done
}

// start runs one process. await returns why it ended.
func (f *Front) start() (await func() error, err error) {
	// What the engine keeps is dropped at the process's end, and the rest at its start.
	var kept, given []io.Closer
	closeAll := func(all []io.Closer) {
		for _, c := range all {
			c.Close()
		}
	}
	defer func() {
		if closeAll(given); err != nil {
			closeAll(kept)
		}
	}()
	// The engine keeps no port while the front runs, nor between tries.
	defer f.ports.unbind()
	if err := f.ports.bind(); err != nil {
		return nil, err
	}

	files := make([]*os.File, link.FirstListenerFile)
	ordersEnd, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	files[link.OrdersFile], given, kept = ordersEnd, append(given, ordersEnd), append(kept, orders)
	for _, i := range []int{link.PublicFile, link.PrivateFile} {
		l, end, err := link.New()
		if err != nil {
			return nil, err
		}
		files[i], given, kept = end, append(given, end), append(kept, l)
		go f.api.Serve(netutil.LimitListener(l, maxLinkConnections), api.ListenerAuth{Front: i == link.PrivateFile}) //nolint:errcheck // it ends with the process
	}
	for _, p := range f.ports.ports {
		files = append(files, p.bound)
	}
	if err := json.NewEncoder(orders).Encode(f.ports.orders); err != nil {
		return nil, err
	}
	output, err := confine.LogOutput(f.logger, "the front printed")
	if err != nil {
		return nil, err
	}
	defer output.Close()
	command := confine.Command{Program: f.ports.program, Files: files, Output: output, Env: []string{fmt.Sprint(link.FileCountVariable, "=", len(files))}}
	start, releaseUID := confine.StartUnprivileged, func() {}
	if os.Geteuid() == 0 {
		if command.UID, releaseUID, err = jailer.AllocateUID(); err != nil {
			return nil, err
		}
		start = confine.Start
	}
	process, err := start(command)
	if err != nil {
		releaseUID()
		return nil, err
	}
	return func() error {
		defer releaseUID()
		defer closeAll(kept)
		defer context.AfterFunc(f.stopping, func() { fmt.Fprintln(orders, "{}") })()
		defer context.AfterFunc(f.killing, process.Kill)()
		return process.Wait()
	}, nil
}

// Package daemon joins the store, the engine and the API into one running
// Glovebox: the daemon of `serve`, or the same thing inside a single command.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"glovebox/daemon/access"
	"glovebox/daemon/api"
	"glovebox/daemon/config"
	"glovebox/daemon/journal"
	"glovebox/daemon/metrics"
	"glovebox/daemon/secrets"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/storage"
	"glovebox/daemon/store"
	"glovebox/daemon/webhook"
	"glovebox/images"
	"glovebox/internal/transport"
)

// Mode is how much of Glovebox runs.
type Mode int

const (
	// InProcess has sessions that end with this process.
	InProcess Mode = iota
	// Serving is the state directory's one daemon, whose sessions outlive it.
	Serving
	// StoreOnly has no engine: it manages tenants, keys, secrets and images.
	StoreOnly
)

// Options say what to open. Config needs its two directories and its VMM.
type Options struct {
	Config config.Config
	Mode   Mode
	Logger hclog.Logger
	// Notice gets the lines that a person must see, such as a weaker VMM.
	Notice func(line string)
	// Step is session.Config's.
	Step func(name string) error
}

// Daemon is an open Glovebox.
type Daemon struct {
	Options
	api       *api.Server
	listeners listeners
	// closers undo Open, and run last first.
	closers []func() error
	closing sync.Once
}

// Open opens the state directory and, unless StoreOnly, starts an engine.
func Open(ctx context.Context, o Options) (*Daemon, error) {
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("this needs root, to jail VMs and give them networks: run it with sudo, or use a daemon with --server %s",
			filepath.Join(string(o.Config.StateDir), transport.SocketName))
	}
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	if o.Notice == nil {
		o.Notice = func(line string) { o.Logger.Warn(line) }
	}
	d := &Daemon{Options: o}
	if err := d.open(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Daemon) open(ctx context.Context) (err error) {
	stateDir := string(d.Config.StateDir)
	if d.Mode == Serving {
		// Before the store opens, which may migrate it under another daemon.
		if err := d.lock(); err != nil {
			return err
		}
		if err := d.listen(); err != nil {
			return err
		}
	}
	release, err := storage.Open(ctx, stateDir)
	if err != nil {
		return err
	}
	d.onClose(func() error {
		release()
		return nil
	})
	c := api.Config{Logger: d.Logger}
	if c.Images, err = images.Open(string(d.Config.AssetsDir)); err != nil {
		return err
	}
	if c.Store, err = store.Open(ctx, stateDir); err != nil {
		return err
	}
	d.onClose(c.Store.Close)
	c.Access, c.Secrets, c.Journal = access.New(c.Store), secrets.New(c.Store, stateDir), journal.New(c.Store, d.Logger)
	// Without an engine nothing is dialled, so a proxy that cannot be used does no harm.
	network, err := gatewayConfig(d.Config.Gateway).Settings()
	if err != nil && d.Mode != StoreOnly {
		return err
	}
	c.Webhooks = &webhook.Service{Store: c.Store, Secrets: c.Secrets, Tenants: c.Access, Network: network, Logger: d.Logger.Named("webhooks")}
	if d.Mode == StoreOnly {
		c.Snapshots = snapshot.WithoutEngine(c.Store, c.Images, stateDir, d.Logger)
	} else if err := d.openEngine(ctx, &c, network); err != nil {
		return err
	}
	if d.Mode == Serving {
		d.inBackground(c.Webhooks.Deliver)
		m := metrics.New(c.Engine, c.VMM)
		c.Observe, c.Front = m.Observe, api.Front{Metrics: m.Text, Certificate: d.listeners.ports.Certificate, Ingress: d.listeners.ports.Ingress(), Console: d.listeners.ports.Origin("http")}
		if _, on := d.Config.Listeners()["e2b"]; on {
			if c.Front.Tokens, err = access.OpenSandboxTokens(c.Store, stateDir); err != nil {
				return err
			}
		}
	}
	d.api = api.New(c)
	d.onClose(func() error {
		now, cancel := context.WithTimeout(context.Background(), 0)
		defer cancel()
		d.api.Shutdown(now, 0)
		return nil
	})
	return nil
}

func (d *Daemon) onClose(fn func() error) { d.closers = append(d.closers, fn) }

// inBackground runs fn until Close, which waits for it.
func (d *Daemon) inBackground(fn func(context.Context)) {
	running, stop := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { fn(running) })
	d.onClose(func() error {
		stop()
		done.Wait()
		return nil
	})
}

// Operator returns an in-memory connection with the operator's rights, which
// the caller closes.
func (d *Daemon) Operator(options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return d.api.Connect(api.ListenerAuth{Operator: true}, options...)
}

// Close ends the calls in flight and closes everything. It leaves a Serving
// daemon's sessions running, and destroys any other's. It can be repeated.
func (d *Daemon) Close() (err error) {
	d.closing.Do(func() {
		for _, closer := range slices.Backward(d.closers) {
			err = errors.Join(err, closer())
		}
	})
	return err
}

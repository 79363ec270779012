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
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"glovebox/daemon/access"
	"glovebox/daemon/api"
	"glovebox/daemon/brain"
	"glovebox/daemon/config"
	"glovebox/daemon/journal"
	"glovebox/daemon/metrics"
	"glovebox/daemon/secrets"
	"glovebox/daemon/session"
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
	// importing has the daemon's sessions, and serves no one.
	importing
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
	// member is nil outside a fleet. fenced is closed once a host's lease has run out and its VMs stand still.
	member *member
	fenced chan struct{}
	// engine and brain are set as they open, for the fence.
	engine atomic.Pointer[session.Engine]
	brain  atomic.Pointer[brain.Brain]
	// closers undo Open, and run last first.
	closers []func() error
	closing sync.Once
}

// Open opens the state directory and, unless StoreOnly, starts an engine.
func Open(ctx context.Context, o Options) (*Daemon, error) {
	role := store.Role(o.Config.Fleet.Role)
	if role != "" && o.Mode != Serving {
		return nil, fmt.Errorf("this machine is a fleet's %s, and runs nothing beside its daemon: start `glovebox serve`, or name a replica with --server", role)
	} else if role != store.RoleAPI && os.Geteuid() != 0 {
		return nil, fmt.Errorf("this needs root, to jail VMs and give them networks: run it with sudo, or use a daemon with --server %s",
			filepath.Join(string(o.Config.StateDir), transport.SocketName))
	}
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	if o.Notice == nil {
		o.Notice = func(line string) { o.Logger.Warn(line) }
	}
	d := &Daemon{Options: o, fenced: make(chan struct{})}
	if err := d.open(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Daemon) role() store.Role { return store.Role(d.Config.Fleet.Role) }

// keysDir has the secrets' key, and that of E2B's tokens.
func (d *Daemon) keysDir() string {
	if d.member != nil {
		return string(d.member.keys)
	}
	return string(d.Config.StateDir)
}

// claim makes the state directory this daemon's, before the store opens and perhaps migrates under another.
func (d *Daemon) claim() error {
	if d.Mode == Serving || d.Mode == importing {
		if err := errors.Join(checkFleet(d.Config), d.lock()); err != nil {
			return err
		}
	}
	if err := d.checkOrigin(); err != nil || d.Mode != Serving {
		return err
	}
	return d.listen()
}

func (d *Daemon) openStores(ctx context.Context, c *api.Config) (err error) {
	stateDir := string(d.Config.StateDir)
	if d.role() != store.RoleAPI {
		release, err := storage.Open(ctx, stateDir)
		if err != nil {
			return err
		}
		d.onClose(func() error {
			release()
			return nil
		})
	}
	// A replica keeps no image, and may not be able to read the assets.
	if d.role() == store.RoleAPI {
		d.Config.AssetsDir = config.Path(filepath.Join(stateDir, "assets"))
	}
	if c.Images, err = images.Open(string(d.Config.AssetsDir)); err != nil {
		return err
	}
	switch d.role() {
	case store.RoleAPI:
		err = d.connectAsReplica(ctx)
	case store.RoleHost:
		err = d.joinAsHost(ctx)
	default:
		if c.Store, err = store.Open(ctx, stateDir); err == nil {
			d.onClose(c.Store.Close)
		}
		return err
	}
	if err == nil {
		c.Store, c.Images = d.member.store, c.Images.InFleet(d.member.images())
	}
	return err
}

func (d *Daemon) open(ctx context.Context) (err error) {
	c := api.Config{Logger: d.Logger}
	if err = d.claim(); err == nil {
		err = d.openStores(ctx, &c)
	}
	if err != nil {
		return err
	}
	c.Access, c.Secrets, c.Journal = access.New(c.Store), secrets.New(c.Store, d.keysDir()), journal.New(c.Store, d.Logger)
	if d.role() == store.RoleHost {
		c.Secrets = secrets.WithoutKey(c.Store)
		d.shareStock(ctx, c.Images)
	}
	// Without an engine nothing is dialled, so a proxy that cannot be used does no harm.
	network, err := gatewayConfig(d.Config.Gateway).Settings()
	if err != nil && d.Mode != StoreOnly {
		return err
	}
	c.Webhooks = &webhook.Service{Store: c.Store, Secrets: c.Secrets, Tenants: c.Access, Network: network, Logger: d.Logger.Named("webhooks")}
	if d.Mode == StoreOnly || d.role() == store.RoleAPI {
		c.Snapshots = snapshot.WithoutEngine(c.Store, c.Images, string(d.Config.StateDir), d.Logger)
	} else if err := d.openEngine(ctx, &c, network); err != nil {
		return err
	}
	if d.Mode == Serving {
		if err := d.openServices(&c); err != nil {
			return err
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

// openServices adds what only a daemon that serves has.
func (d *Daemon) openServices(c *api.Config) (err error) {
	var m *metrics.Metrics
	if d.role() == store.RoleAPI {
		d.openReplica(c)
		m = metrics.ForReplica(c.Fleet.Hosts)
	} else {
		m = metrics.New(c.Engine, c.VMM)
	}
	if d.member == nil {
		d.inBackground(c.Webhooks.Deliver)
	}
	ports := d.listeners.ports
	c.Observe, c.Front = m.Observe, api.Front{Metrics: m.Text, Certificate: ports.Certificate, Ingress: ports.Ingress(), Console: ports.Origin("http")}
	// A host judges the tokens that come with requests to its sessions' ports.
	if _, on := d.Config.Listeners()["e2b"]; on || d.role() == store.RoleHost {
		c.Front.Tokens, err = access.OpenSandboxTokens(c.Store, d.keysDir())
	}
	return err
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

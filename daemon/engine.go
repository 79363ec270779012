package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/access"
	"glovebox/daemon/api"
	"glovebox/daemon/brain"
	"glovebox/daemon/brain/tracing"
	"glovebox/daemon/brain/usage"
	"glovebox/daemon/config"
	"glovebox/daemon/egress"
	"glovebox/daemon/machine"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/network/ca"
	"glovebox/network/gateway"
	v1 "glovebox/proto/glovebox/v1"
)

// openEngine adds the engine, and what depends on it, to c.
func (d *Daemon) openEngine(ctx context.Context, c *api.Config, network gateway.Settings) error {
	cfg, err := d.engineConfig()
	if err != nil {
		return err
	}
	cfg.Store, cfg.Journal, cfg.Images, cfg.Tenants, cfg.Secrets = c.Store, c.Journal, c.Images, c.Access, c.Secrets
	if d.member != nil {
		d.hostConfig(&cfg, c)
	}
	if cfg.Gateway, cfg.CAPEM, err = d.openGateways(c.Store); err != nil {
		return err
	}
	engine, err := session.Open(ctx, cfg)
	if err != nil {
		return err
	}
	d.onClose(engine.Close)
	c.Engine, c.Snapshots = engine, engine.Snapshots()
	if d.engine.Store(engine); d.Mode == importing {
		return nil
	}
	if err := d.chooseVMM(c); err != nil {
		return err
	}

	background, stop := context.WithCancel(context.Background())
	c.Access.OnChange(func(tenant string) {
		if err := engine.Rejudge(background, tenant); err != nil && background.Err() == nil {
			d.Logger.Error("cannot apply a tenant's ceiling to open connections", "tenant", tenant, "error", err)
		}
		// A replica deletes a tenant, and cannot reach what its hosts keep.
		if _, err := c.Store.Tenant(background, tenant); d.member != nil && errors.Is(err, store.ErrNotFound) {
			engine.ForgetTenant(tenant)
			if err := machine.RemoveTemplates(background, c.Images, tenant); err != nil {
				d.Logger.Warn("a deleted tenant's templates were not removed", "tenant", tenant, "error", err)
			}
		}
	})
	d.inBackground(func(ctx context.Context) {
		context.AfterFunc(ctx, stop)
		d.watchAccess(ctx, c.Access)
	})
	if err := d.openBrain(ctx, c, cfg.Secrets, network); err != nil || d.member == nil {
		return err
	}
	engine.Welcome(func(s *session.Session) { c.Brain.PickUp(background, s) })
	return nil
}

func (d *Daemon) watchAccess(ctx context.Context, r *access.Registry) {
	r.Watch(ctx, access.WatchPeriod, func(err error) { d.Logger.Error("cannot read tenants and keys", "error", err) })
}

func (d *Daemon) openBrain(ctx context.Context, c *api.Config, secrets session.Secrets, network gateway.Settings) error {
	tracer, err := tracing.Open(ctx, string(d.Config.Tracing.Endpoint), d.Config.Tracing.Content, d.Logger.Named("tracing"))
	if err != nil {
		return err
	}
	d.onClose(tracer.Close)
	prices := map[string]usage.Price{}
	for model, p := range d.Config.Prices {
		prices[model] = usage.Price{
			Input: float64(*p.Input), Output: float64(*p.Output), CacheRead: float64(*cmp.Or(p.CacheRead, p.Input)), CacheWrite: float64(*cmp.Or(p.CacheWrite, p.Input)),
		}
	}
	c.Brain = brain.New(brain.Config{
		Engine: c.Engine, Journal: c.Journal, Store: c.Store, Tenants: c.Access, Secrets: secrets,
		Network: network, Prices: prices, Tracer: tracer, Logger: d.Logger.Named("brain"),
	})
	d.brain.Store(c.Brain)
	d.onClose(func() error {
		c.Brain.Close()
		return nil
	})
	if d.Mode == Serving {
		return c.Brain.Recover(ctx)
	}
	return nil
}

func (d *Daemon) chooseVMM(c *api.Config) error {
	info, fallback, err := c.Engine.VMM()
	switch {
	case err != nil && d.Mode == Serving && d.Config.VMM != "qemu":
		return fmt.Errorf("cannot use Firecracker: %s\nTo try Glovebox without it, give --vmm qemu, which is not a security boundary", status.Convert(err).Message())
	case err != nil:
		return err
	case fallback != "":
		d.Notice("using emulated QEMU, which is slow and not a security boundary: " + fallback)
	case d.Mode == Serving && info.Emulated:
		d.Notice("using emulated QEMU, which is slow and not a security boundary")
	case d.Mode == Serving && !info.Verified:
		d.Notice("Firecracker " + info.Version + " is not the verified release, so nothing is known of its seccomp filter: take it off PATH and run `glovebox setup`")
	}
	c.VMM = info
	return nil
}

func (d *Daemon) engineConfig() (session.Config, error) {
	c := d.Config
	agent, err := agentPath(c)
	if err != nil {
		return session.Config{}, err
	}
	cfg := session.Config{
		Logger: d.Logger, Step: d.Step, StateDir: string(c.StateDir), CgroupParent: c.CgroupParent,
		VMM: string(c.VMM), AgentPath: agent, Kernel: string(c.Kernel), FullSnapshots: c.FullSnapshots,
		Defaults: &v1.SessionSpec{
			Image: c.Defaults.Image, Vcpus: uint32(c.Defaults.VCPUs),
			MemoryBytes: uint64(c.Defaults.Memory), DiskBytes: uint64(c.Defaults.Disk), Lifetime: optional(c.Defaults.Lifetime),
		},
		Limits: session.Limits{
			VCPUs: uint32(c.Limits.VCPUs), MemoryBytes: uint64(c.Limits.Memory), DiskBytes: uint64(c.Limits.Disk),
			MinFreeBytes:       uint64(c.Limits.MinFreeDisk),
			DiskBytesPerSecond: int64(c.Limits.DiskBytesPerSecond), DiskOpsPerSecond: int64(c.Limits.DiskOpsPerSecond),
		},
		Retention: time.Duration(c.Retention.Journals), TemplateRetention: time.Duration(c.Retention.Templates),
		MaxAge: time.Duration(c.Limits.SessionAge), PausedRetention: time.Duration(c.Retention.Paused),
		BootTimeout: time.Duration(c.BootTimeout),
	}
	if cfg.Daemon = d.Mode == Serving || d.Mode == importing; d.Mode == Serving {
		cfg.PoolSize = c.PoolSize
		// No one else can reach a command's own engine, to answer it or keep it busy.
		cfg.Defaults.IdleTimeout, cfg.Defaults.ApprovalTimeout = optional(c.Defaults.IdleTimeout), optional(c.Defaults.ApprovalTimeout)
		if cfg.VMM != "qemu" {
			cfg.VMM = "firecracker" // a daemon never lowers its isolation by itself
		}
	}
	return cfg, nil
}

// openGateways returns the service, and the certificate that guests must trust.
func (d *Daemon) openGateways(s *store.Store) (*egress.Service, []byte, error) {
	g, dir := gatewayConfig(d.Config.Gateway), filepath.Join(string(d.Config.StateDir), "ca")
	cfg := egress.Config{Store: s, Limits: g.Limits, Proxy: g.Proxy, Logger: d.Logger.Named("gateway")}
	if d.member != nil {
		dir, cfg.LeaseEnd, cfg.OrphanTimeout = d.keysDir(), d.member.lease.End, fleetOrphanTimeout
	}
	authority, err := ca.Open(dir)
	if cfg.CA = authority; err != nil {
		return nil, nil, err
	}
	service, err := egress.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	d.onClose(service.Close)
	return service, authority.PEM(), nil
}

func gatewayConfig(g config.Gateway) gateway.Config {
	return gateway.Config{
		Proxy: gateway.Proxy{URL: g.Proxy, NoProxy: g.NoProxy, ByName: g.ProxyByName},
		Limits: gateway.Limits{
			Connections: g.Connections, ConnectionsPerSecond: g.ConnectionsPerSecond,
			BytesPerSecond: int64(g.BytesPerSecond), BytesSent: int64(g.BytesSent), Names: g.Names,
		},
	}
}

func optional(d config.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(time.Duration(d))
}

func agentPath(c config.Config) (string, error) {
	path := string(c.Agent)
	if path == "" {
		self, err := os.Executable()
		if err != nil {
			return "", fmt.Errorf("find the guest agent: %w", err)
		}
		path = filepath.Join(filepath.Dir(self), "glovebox-agent")
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("find the guest agent: %w: keep glovebox-agent beside glovebox, as `make` leaves it, or set \"agent\" in the config file", err)
	}
	return path, nil
}

package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"glovebox/daemon/api"
	"glovebox/daemon/fault"
	"glovebox/daemon/fleet"
	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/atomicfile"
	"glovebox/internal/version"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	hostIDFile = "host.id"
	// A fenced gateway carries no traffic. It stays this long for the sake of its unsent events.
	fleetOrphanTimeout = time.Hour
)

var errFenced = fault.DatabaseDown.New("the host's lease has run out, so its sessions stand still until it reaches the fleet's database again")

// hostID returns the one that belongs to the state directory, whose lock the caller holds.
func hostID(stateDir string) (string, error) {
	path := filepath.Join(stateDir, hostIDFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte("host-" + machine.NewID() + "\n")
		err = atomicfile.Write(path, text, 0o600)
	}
	id := strings.TrimSpace(string(text))
	if err == nil && (!strings.HasPrefix(id, "host-") || !filepath.IsLocal(id)) {
		err = fmt.Errorf("%s is damaged: without it this is a new host, and its sessions go on elsewhere from their uploads", path)
	}
	return id, err
}

// joinAsHost takes a lease. When that runs out the daemon is fenced, and is good only for closing.
func (d *Daemon) joinAsHost(ctx context.Context) (err error) {
	id, err := hostID(string(d.Config.StateDir))
	if err != nil {
		return err
	}
	if d.member, err = d.openMember(ctx, store.RoleHost, id, store.MaxPatience); err != nil {
		return err
	}
	m := d.member
	if m.NeedsHolder {
		m.FirstCordon = fleet.ByKubernetes
	}
	if m.lease, err = fleet.Join(ctx, m.store, m.Member); err != nil {
		return fmt.Errorf("join the fleet as %s: %w", id, err)
	}
	d.inBackground(func(ctx context.Context) {
		m.lease.Keep(ctx, d.Logger, func() {
			// A run must be left as it is, and not be ended by the store's refusals.
			if b := d.brain.Load(); b != nil {
				b.Stop()
			}
			m.store.GiveUp(errFenced)
			if e := d.engine.Load(); e != nil {
				if err := e.Fence(context.WithoutCancel(ctx)); err != nil {
					d.Logger.Error("a VM was not stopped, though it has no network", "error", err)
				}
			}
			close(d.fenced)
		})
	})
	return nil
}

// hostConfig makes an engine this host's.
func (d *Daemon) hostConfig(cfg *session.Config, c *api.Config) {
	m := d.member
	hosts, replicas := fleet.NewDirectory(m.store, m.keys, store.RoleHost, store.RoleHost), fleet.NewDirectory(m.store, m.keys, store.RoleHost, store.RoleAPI)
	d.onClose(replicas.Close)
	c.Fleet = api.Fleet{Host: m.ID, Lease: m.lease}
	cfg.Secrets = fleet.Secrets{Host: m.ID, Replicas: replicas, Local: c.Secrets}
	cfg.Fleet = &session.Fleet{
		Host: m.ID, Objects: m.objects, UploadEvery: time.Duration(*m.UploadEvery), CacheBytes: uint64(m.Cache),
		Choose: func(ctx context.Context, machineType string, need quota.Usage) (string, error) {
			if err := hosts.Refresh(ctx, 100*time.Millisecond); err != nil {
				return "", err
			}
			to, done, err := hosts.Place(ctx, fleet.Wish{
				Need:        fleet.Need{VCPUs: need.VCPUs, MemoryBytes: need.MemoryBytes, DiskBytes: need.VMDiskBytes},
				MachineType: machineType, MustFit: true, Except: []string{m.ID},
			})
			if err == nil {
				done()
			}
			return to, err
		},
	}
}

// serveHost takes replicas' calls, and then tells the fleet so.
func (d *Daemon) serveHost(ctx context.Context, failed chan<- error) (leave func(), _ error) {
	m, engine, vmm := d.member, d.api.Engine, d.api.VMM
	machineType, err := engine.MachineType()
	if err != nil {
		return nil, err
	}
	l, err := m.listen()
	if err != nil {
		return nil, err
	}
	go func() {
		failed <- fmt.Errorf("the fleet's listener stopped: %w", d.api.Serve(l, api.ListenerAuth{Fleet: m.keys.ServerTLS(store.RoleHost, store.RoleAPI, fleet.RoleHolder)}))
	}()
	err = m.lease.Report(ctx, func() *v1.Host {
		used, limit := engine.Usage(""), engine.Limits()
		return &v1.Host{
			Version: version.Version, Vmm: vmm.Name, VmmVersion: vmm.Version, VmmVerified: vmm.Verified, MachineType: machineType, Reflinks: engine.HasReflinks(),
			Sessions: used.Sessions, Reserved: &v1.Resources{Vcpus: used.VCPUs, MemoryBytes: used.MemoryBytes, DiskBytes: used.VMDiskBytes},
			Limit: &v1.Resources{Vcpus: limit.VCPUs, MemoryBytes: limit.MemoryBytes, DiskBytes: limit.DiskBytes},
		}
	})
	if err != nil {
		d.Logger.Warn("the fleet learns that this host is ready only at its next renewal", "error", err)
	}
	return func() { _ = m.lease.Report(context.Background(), nil) }, nil // otherwise replicas find out by calling
}

// shareStock does not keep a host from serving while the object store is away.
func (d *Daemon) shareStock(ctx context.Context, assets *images.Store) {
	share := func(ctx context.Context) bool {
		err := assets.ShareStock(ctx)
		if err != nil && ctx.Err() == nil {
			d.Logger.Warn("the stock images were not given to the fleet, and will be tried again", "error", err)
		}
		return err == nil
	}
	if !share(ctx) {
		d.inBackground(func(ctx context.Context) {
			for wait.Sleep(ctx, 10*time.Second) == nil && !share(ctx) {
			}
		})
	}
}

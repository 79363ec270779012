package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"glovebox/daemon/api"
	"glovebox/daemon/fleet"
	"glovebox/daemon/route"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/internal/version"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// replicaPatience is how long into an outage of the database a replica's calls wait, before they say so.
	replicaPatience = 5 * time.Second
	// keyMemory is how long a replica goes on taking a key that another has revoked.
	keyMemory   = time.Second / 2
	chorePeriod = time.Minute
)

func (d *Daemon) connectAsReplica(ctx context.Context) (err error) {
	d.member, err = d.openMember(ctx, store.RoleAPI, fleet.NewReplicaID(), replicaPatience)
	return err
}

// openReplica adds a router to c, in place of an engine.
func (d *Daemon) openReplica(c *api.Config) {
	m := d.member
	hosts := fleet.NewDirectory(m.store, m.keys, store.RoleAPI, store.RoleHost)
	d.onClose(hosts.Close)
	d.inBackground(hosts.Follow)
	replicas := fleet.NewDirectory(m.store, m.keys, store.RoleAPI, store.RoleAPI)
	d.onClose(replicas.Close)
	c.Fleet = api.Fleet{Replica: m.ID, Router: route.New(m.store, hosts), Hosts: hosts, Replicas: replicas}
	c.Access.RememberKeys(keyMemory)
	d.inBackground(func(ctx context.Context) { d.watchAccess(ctx, c.Access) })
	retention, keep := cmp.Or(time.Duration(d.Config.Retention.Journals), session.DefaultRetention), time.Duration(m.KeepObjects)
	chores := []fleet.Chore{
		{Failure: "the sessions of lost hosts were not moved", Period: time.Second, Do: func(ctx context.Context) error {
			return hosts.ReplaceLost(ctx, m.Member.Lease, d.Logger)
		}},
		{Failure: "housekeeping failed", Period: chorePeriod, Do: func(ctx context.Context) error {
			return errors.Join(c.Snapshots.Sweep(ctx), session.ExpireRecords(ctx, m.store, retention, true), fleet.Tidy(ctx, m.store))
		}},
		{Failure: "unused objects were not removed", Period: min(keep, chorePeriod), Do: func(ctx context.Context) error {
			_, err := m.objects.Collect(ctx, keep)
			return err
		}},
		{Do: func(ctx context.Context) error {
			c.Webhooks.Deliver(ctx)
			return nil
		}},
	}
	d.inBackground(func(ctx context.Context) { fleet.Lead(ctx, m.store, m.ID, d.Logger, chores...) })
}

// serveReplica takes other members' calls, and then tells the fleet so. A replica does
// nothing that needs a lease, so it serves on without one until it can join again.
func (d *Daemon) serveReplica(ctx context.Context, failed chan<- error) error {
	m := d.member
	l, err := m.listen()
	if err != nil {
		return err
	}
	server := fleet.Replica{Store: m.store, Vault: d.api.Secrets, DialFront: d.listeners.ports.DialRelay, Logger: d.Logger}.NewServer(m.keys)
	go func() { failed <- fmt.Errorf("the fleet's listener stopped: %w", server.Serve(l)) }()
	join := func(ctx context.Context) (*fleet.Lease, error) {
		lease, err := fleet.Join(ctx, m.store, m.Member)
		if err == nil {
			err = lease.Report(ctx, func() *v1.Host { return &v1.Host{Version: version.Version} })
		}
		return lease, err
	}
	d.onClose(func() error {
		leaving, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = m.store.Leave(leaving, m.ID) // otherwise its lease runs out
		server.Stop()
		return nil
	})
	lease, err := join(ctx)
	d.inBackground(func(ctx context.Context) {
		for lease, err := lease, err; ; lease, err = join(ctx) {
			if err == nil {
				lease.Keep(ctx, d.Logger, func() {})
			}
			if wait.Sleep(ctx, time.Second) != nil {
				return
			}
		}
	})
	d.inBackground(func(ctx context.Context) { d.api.ShareLimits(ctx, m.ID) })
	return nil
}

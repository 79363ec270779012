package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"glovebox/daemon/config"
	"glovebox/daemon/fleet"
	"glovebox/daemon/objects"
	"glovebox/daemon/store"
)

// member is what a daemon has as one of a fleet, in either role.
type member struct {
	config.Fleet
	store.Member
	keys    fleet.Keys
	store   *store.Store
	objects *objects.Store
	// lease is a host's. A replica takes one after another.
	lease *fleet.Lease
}

// openMember reaches the fleet's stores, and does not join it yet.
func (d *Daemon) openMember(ctx context.Context, role store.Role, id string, patience time.Duration) (_ *member, err error) {
	m := &member{}
	if m.Fleet, err = d.Config.Fleet.Complete(); err != nil {
		return nil, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if m.keys = fleet.Keys(m.KeysDir); err == nil {
		err = m.keys.Check(role)
	}
	if err != nil {
		return nil, err
	}
	m.Member = store.Member{
		ID: id, Role: role, Name: m.Fleet.Name, Address: string(m.Advertise), Boot: strings.TrimSpace(string(boot)),
		Lease: time.Duration(m.Fleet.Lease), Takeover: time.Duration(m.Fleet.Takeover),
	}
	at, connections := store.Postgres{URL: m.Database, Patience: patience}, replicaConnections
	var key []byte
	if role == store.RoleHost {
		at.Host, connections = id, hostConnections
		if key, err = m.keys.Objects(); err != nil {
			return nil, err
		}
	}
	at.Connections = cmp.Or(m.DatabaseConnections, connections)
	if m.store, err = store.OpenPostgres(ctx, at); err != nil {
		return nil, err
	}
	d.onClose(m.store.Close)
	m.objects, err = objects.Open(m.store, objects.Location{
		URL: string(m.Objects), Region: m.ObjectsRegion, AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
	}, key)
	return m, errors.Join(err, m.keys.CheckAgainst(ctx, m.store, role))
}

// The default connections to the database, for reads and again for writes.
const replicaConnections, hostConnections = 8, 4

func (m *member) images() fleet.Images { return fleet.Images{Store: m.store, Objects: m.objects} }

// listen comes last, so that an open port means a member that is ready.
func (m *member) listen() (net.Listener, error) {
	l, err := net.Listen("tcp", string(m.Listen))
	if err != nil {
		return nil, fmt.Errorf("the fleet's listener: %w", err)
	}
	return l, nil
}

func checkFleet(c config.Config) error {
	if c.Fleet.Role == "" {
		return nil
	}
	f, err := c.Fleet.Complete()
	if err != nil {
		return err
	}
	for name := range c.Listeners() {
		if store.Role(f.Role) == store.RoleHost && name != "metrics" {
			return fmt.Errorf("a fleet's host serves no clients: take the %s listener out of its config, and give it to the replicas", name)
		}
	}
	return fleet.Keys(f.KeysDir).Check(store.Role(f.Role))
}

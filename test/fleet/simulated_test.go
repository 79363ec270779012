package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fleet"
	"glovebox/daemon/journal"
	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/route"
	"glovebox/daemon/store"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// simulated is a host with no VMs. It keeps a lease, polls, and makes a create's reads and commits, on connections of its own.
type simulated struct {
	v1.UnimplementedSessionServiceServer
	id      string
	store   *store.Store
	journal *journal.Journal
}

// simulatedDetail is about the size of a real one.
var simulatedDetail = []byte(`{"version": 2, "state": "running", "shape": {"image_digest": "sha256:` + strings.Repeat("0", 300) + `"}}`)

func (h *simulated) CreateSession(ctx context.Context, _ *v1.CreateSessionRequest) (*v1.CreateSessionResponse, error) {
	var caller fleetv1.Caller
	if err := proto.Unmarshal([]byte(metadata.ValueFromIncomingContext(ctx, route.CallerHeader)[0]), &caller); err != nil {
		return nil, err
	}
	_, tenantErr := h.store.Tenant(ctx, caller.Tenant)
	_, chargesErr := h.store.Charges(ctx, caller.Tenant)
	if err := errors.Join(tenantErr, chargesErr, h.journal.CheckRoom(ctx, caller.Tenant)); err != nil {
		return nil, err
	}
	info := &v1.Session{Id: machine.NewID(), Tenant: caller.Tenant, State: v1.SessionState_SESSION_STATE_STARTING, Spec: &v1.SessionSpec{}, CreateTime: timestamppb.Now()}
	row := store.Session{Info: info, Detail: simulatedDetail, VCPUs: 1, MemoryBytes: 512 << 20}
	changed := func() *v1.Event {
		return &v1.Event{Kind: &v1.Event_StateChanged{StateChanged: &v1.StateChanged{State: info.State}}}
	}
	err := h.journal.Commit(ctx, info.Id, func(tx *store.Tx) error {
		_, err := tx.HostIsCordoned()
		return errors.Join(err, tx.InsertSession(row, h.id, store.Origin{}), quota.CheckAdded(tx, info.Tenant, quota.Usage{Sessions: 1}))
	}, changed(), &v1.Event{Kind: &v1.Event_PolicyChanged{PolicyChanged: &v1.PolicyChanged{}}})
	if info.State = v1.SessionState_SESSION_STATE_RUNNING; err == nil {
		err = h.journal.Commit(ctx, info.Id, func(tx *store.Tx) error { return tx.UpdateSession(row) }, changed())
	}
	return &v1.CreateSessionResponse{Session: info}, err
}

func (r *rig) simulate(n int) (err error) {
	ctx, h := r.t.Context(), &simulated{id: fmt.Sprint("host-", n)}
	if h.store, err = store.OpenPostgres(ctx, store.Postgres{URL: r.Postgres.SocketURL(r.Database), Host: h.id, Connections: 4}); err != nil {
		return err
	}
	h.journal = journal.New(h.store, hclog.NewNullLogger())
	listener, err := r.Net.ListenHost(r.Net.Addr.String() + ":0")
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(fleet.Keys(r.Keys).ServerTLS(store.RoleHost, store.RoleAPI))))
	v1.RegisterSessionServiceServer(server, h)
	var running sync.WaitGroup
	r.t.Cleanup(func() {
		server.Stop()
		running.Wait()
		h.store.Close()
	})
	running.Go(func() { _ = server.Serve(listener) })
	lease, err := fleet.Join(ctx, h.store, store.Member{ID: h.id, Name: h.id, Role: store.RoleHost, Address: listener.Addr().String(), Lease: 30 * time.Second, Takeover: time.Hour})
	if err != nil {
		return err
	}
	running.Go(func() { lease.Keep(ctx, hclog.NewNullLogger(), func() { r.t.Error(h.id, "has lost its lease") }) })
	running.Go(func() {
		for wait.Sleep(ctx, time.Second) == nil {
			_, _ = h.store.Arriving(ctx, h.id)
			_, _ = h.store.TenantChanges(ctx)
		}
	})
	return lease.Report(ctx, func() *v1.Host {
		return &v1.Host{Limit: &v1.Resources{Vcpus: 1 << 20, MemoryBytes: 1 << 50, DiskBytes: 1 << 50}}
	})
}

// createFor has 16 clients call both replicas for a time, each as soon as its last call has ended.
func (r *rig) createFor(period time.Duration, keys []string) (times []time.Duration) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	end := time.Now().Add(period)
	for i := range 16 {
		clients.Go(func() {
			for start := time.Now(); start.Before(end); start = time.Now() {
				ctx := metadata.AppendToOutgoingContext(r.t.Context(), "authorization", "Bearer "+keys[rand.N(len(keys))])
				if _, err := r.replicas[i%2].Sessions.CreateSession(ctx, &v1.CreateSessionRequest{}); err != nil {
					r.t.Error(err)
					return
				}
				mu.Lock()
				times = append(times, time.Since(start))
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	return times
}

// BenchmarkSimulatedHosts measures the replicas and the database, which are real.
func BenchmarkSimulatedHosts(b *testing.B) {
	const period = 10 * time.Second
	for _, c := range []struct{ hosts, recorded, tenants int }{{10, 0, 50}, {100, 0, 50}, {1000, 0, 50}, {100, 100_000, 50}, {100, 0, 1}} {
		b.Run(fmt.Sprintf("hosts=%d/recorded=%d/tenants=%d", c.hosts, c.recorded, c.tenants), func(b *testing.B) {
			r := newRigOn(b, harness.New(b).NewFleet("max_connections=6000", "shared_buffers=512MB"), 2, nil)
			var keys []string
			for i := range c.tenants {
				r.api().MustRun("tenant", "create", fmt.Sprint("t", i), "--max-sessions", "1000000", "--max-calls-per-second", "1000000")
				keys = append(keys, strings.TrimSpace(r.api().MustRun("key", "create", "--tenant", fmt.Sprint("t", i))))
			}
			var starts errgroup.Group
			starts.SetLimit(4)
			for n := range c.hosts {
				starts.Go(func() error { return r.simulate(n) })
			}
			must.Do(b, starts.Wait())
			for made := 0; made <= c.recorded && !b.Failed(); {
				made += len(r.createFor(period/2, keys))
			}
			var connections int
			must.Do(b, r.Postgres.Exec(r.Context(), r.Database, "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'", &connections))
			idle, cost := r.databaseMeter(period)
			var times []time.Duration
			b.ReportMetric(cost(func() int {
				times = r.createFor(period, keys)
				return len(times)
			}), "db-ms/create")
			var bytes float64
			must.Do(b, r.Postgres.Exec(r.Context(), r.Database, "SELECT (pg_database_size(current_database()) - pg_database_size('postgres'))::float / count(*) FROM sessions", &bytes))
			b.ReportMetric(float64(len(times))/period.Seconds(), "creates/s")
			b.ReportMetric(milliseconds(times, 50), "p50-ms")
			b.ReportMetric(milliseconds(times, 99), "p99-ms")
			b.ReportMetric(float64(connections), "connections")
			b.ReportMetric(idle, "idle-db-cores")
			b.ReportMetric(bytes, "db-B/session")
		})
	}
}

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/client"
	"glovebox/internal/must"
	"glovebox/internal/transport"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

const (
	// loadTime is how long a load lasts, unless it has a fixed amount of work.
	loadTime = 12 * time.Second
	// A round of the neighbour's is one command, and shortCalls of each other kind, callGap apart.
	shortCalls = 6
	callGap    = 2 * time.Millisecond

	servedMCP = "127.0.0.1:7072"
)

// BenchmarkNeighbour reports, under each load of other tenants, the p99 of a neighbour's
// calls over their p99 on the quiet daemon. The daemon has its default limits and pool.
//
//	list     ListSessions, which only reads
//	exec     the command `true`, which commits its start before it runs
//	commit   ExtendSession, which is one commit with no guest to hide it
//	disk     no call, but a sync of one block: what the disk alone does to a commit
//
// engine-MiB is the engine's peak resident memory. own-cores is this process's CPU,
// which makes both the load and the neighbour's calls. The row "none" shows the noise.
func BenchmarkNeighbour(b *testing.B) {
	h := harness.New(b)
	config := strings.Replace(servedConfig, "pool_size: 0", "mcp: {listen: "+servedMCP+"}", 1)
	s := serveOn(b, h, "--config", h.WriteFile("neighbour.yaml", config))
	neighbour := s.tenantClient("default")
	session := neighbour.api.Session(must.Get(neighbour.create(h.Context(), nil))(b))
	loads := newLoads(s)
	// A guest's first command is slow, and would raise the quiet times.
	s.sh(session, "true")

	// This process's own collector would pause the neighbour's calls.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30))
	s.awaitIdle()
	quiet := neighbour.measure(b, session, func(ctx context.Context) error { return wait.Sleep(ctx, 2*loadTime) })
	for _, row := range loads {
		b.Run(row.name, func(b *testing.B) {
			s := &served{s.Daemon, h.For(b), b, s.api}
			for b.Loop() {
				load := row.prepare(s)
				s.awaitIdle()
				s.resetPeakMemory()
				start, cpu := time.Now(), ownCPU()
				loaded := neighbour.measure(b, session, load)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(loadSteps.Swap(0)), "load-steps")
				b.ReportMetric((ownCPU()-cpu).Seconds()/time.Since(start).Seconds(), "own-cores")
				b.ReportMetric(float64(s.peakMemory()>>20), "engine-MiB")
				for _, call := range []string{"list", "exec", "commit", "disk"} {
					b.ReportMetric(loaded[call].p99().Seconds()/quiet[call].p99().Seconds(), call+"-p99/quiet")
					b.Logf("%-6s %v; quiet: %v", call, loaded[call], quiet[call])
				}
			}
		})
	}
}

// tenantClient calls the API's port with a key of the use scope.
type tenantClient struct {
	key string
	api *client.Client
}

func (s *served) tenantClient(name string) tenantClient {
	key := s.key("--tenant", name)
	conn := s.h.DialGRPC(servedAPI, grpc.WithPerRPCCredentials(bearer(key)))
	return tenantClient{key, client.New(conn)}
}

type bearer string

func (bearer) RequireTransportSecurity() bool { return false }
func (key bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(key)}, nil
}

// newTenant has 64 MiB of disk quota. It is deleted at the end, with its templates in the shared assets.
func (s *served) newTenant() tenantClient {
	name := "bench-" + strings.ToLower(rand.Text())
	must.Get(s.api.Tenants.CreateTenant(s.h.Context(), &v1.CreateTenantRequest{Tenant: &v1.Tenant{Name: name, Quota: &v1.Quota{DiskBytes: 64 << 20}}}))(s.t)
	s.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(context.Background(), transport.TenantHeader, name), time.Minute)
		defer cancel()
		for _, live := range must.Get(s.api.ListSessions(ctx, &v1.ListSessionsRequest{}))(s.t) {
			must.Get(s.api.Sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: live.Id}))(s.t)
		}
		must.Get(s.api.Tenants.DeleteTenant(ctx, &v1.DeleteTenantRequest{Name: name}))(s.t)
	})
	return s.tenantClient(name)
}

func (c tenantClient) create(ctx context.Context, spec *v1.SessionSpec) (id string, _ error) {
	reply, err := c.api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{Spec: spec})
	return reply.GetSession().GetId(), err
}

func (c tenantClient) kill(ctx context.Context, id string) error {
	_, err := c.api.Sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: id})
	return err
}

// awaitIdle returns once the pool has stopped filling, and what came before is on the disk.
func (s *served) awaitIdle() {
	var last float64
	changed := time.Now()
	s.h.Eventually("the pool to fill", func() bool {
		pooled := s.metric("glovebox_pooled_vms")
		if pooled != last || len(s.h.VMMs()) != int(pooled+s.metric(`glovebox_sessions{state="running"}`)) {
			last, changed = pooled, time.Now()
		}
		return time.Since(changed) > time.Second/2
	})
	syscall.Sync()
	runtime.GC()
}

// latencies are sorted.
type latencies []time.Duration

func (l latencies) p99() time.Duration { return l[(len(l)*99+99)/100-1] }

func (l latencies) String() string {
	const unit = 10 * time.Microsecond
	return fmt.Sprintf("p50 %v, p99 %v, worst %v of %d", l[len(l)/2].Round(unit), l.p99().Round(unit), l[len(l)-1].Round(unit), len(l))
}

// measure makes one call at a time for as long as load runs. A command takes a whole
// core under emulation, so beside the other calls it would spoil their quiet times.
func (c tenantClient) measure(b *testing.B, session client.Session, load load) map[string]latencies {
	ctx, cancel := context.WithTimeout(b.Context(), harness.StepTimeout())
	defer cancel()
	block := must.TempFile(b, []byte{0})
	result := make(chan error, 1)
	go func() { result <- load(ctx) }()
	took := map[string]latencies{}
	timed := func(name string, call func() error) {
		time.Sleep(callGap)
		start := time.Now()
		must.Do(b, call())
		took[name] = append(took[name], time.Since(start))
	}
	for len(result) == 0 {
		timed("exec", func() error { _, err := session.Command(&v1.ProcessSpec{Argv: []string{"true"}}).Run(ctx); return err })
		for range shortCalls {
			timed("list", func() error { _, err := c.api.Sessions.ListSessions(ctx, &v1.ListSessionsRequest{}); return err })
			timed("commit", func() error {
				_, err := c.api.Sessions.ExtendSession(ctx, &v1.ExtendSessionRequest{SessionId: session.ID, Lifetime: durationpb.New(time.Hour)})
				return err
			})
			timed("disk", func() error {
				_, err := block.WriteAt([]byte{1}, 0)
				return errors.Join(err, syscall.Fdatasync(int(block.Fd())))
			})
		}
	}
	must.Do(b, <-result)
	for _, all := range took {
		slices.Sort(all)
	}
	return took
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // it fails only for bad arguments
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// load returns when it is over. It fails if the daemon does not answer as it should.
type load func(context.Context) error

// loadSteps counts the steps that the loads have finished, which shows what pacing costs them.
var loadSteps atomic.Int64

// loadRow is a row of BenchmarkNeighbour. What prepare does is not measured.
type loadRow struct {
	name    string
	prepare func(*served) load
}

// busyTenant has one running session, and room for one more.
type busyTenant struct {
	tenantClient
	session string
	// ended are sessions with journals of 100 MB.
	ended []string
}

func smallSpec(memoryMiB int) *v1.SessionSpec {
	return &v1.SessionSpec{MemoryBytes: uint64(memoryMiB) << 20, DiskBytes: 32 << 20}
}

// newLoads puts last those that leave VMs in the pool.
func newLoads(s *served) []loadRow {
	t := &busyTenant{tenantClient: s.newTenant()}
	t.session = must.Get(t.create(s.h.Context(), smallSpec(160)))(s.t)
	must.Get(t.api.Session(t.session).Command(shellSpec(": >empty")).Run(s.h.Context()))(s.t)
	t.addHistory(s)
	always := func(l load) func(*served) load { return func(*served) load { return l } }
	return []loadRow{
		{"none", always(func(ctx context.Context) error { return wait.Sleep(ctx, loadTime) })},
		{"refused-calls", t.refusedCalls},
		{"large-steps", t.largeSteps},
		{"interrupts", always(t.interrupts)},
		{"mcp-calls", t.mcpCalls},
		{"unread-followers", always(t.unreadFollowers)},
		{"idle-connections", t.idleConnections},
		{"list-all", always(t.listAll)},
		{"wrong-keys", wrongKeys},
		{"five-tenants", fiveTenants},
		{"templates", always(t.templates)},
	}
}

const endedSessions = 10_000

// addHistory stores copies of an ended session's row, since so many sessions
// would take hours to make through the API. The first two get journals.
func (t *busyTenant) addHistory(s *served) {
	id := must.Get(t.create(s.h.Context(), smallSpec(160)))(s.t)
	s.must(t.kill(s.h.Context(), id))
	records := storetest.Open(s.t, s.h.StateDir)
	row := must.Get(records.Session(s.h.Context(), id))(s.t)
	for i := range endedSessions - 1 {
		t.ended = append(t.ended, fmt.Sprint("ended", i))
	}
	s.must(records.Write(s.h.Context(), func(tx *store.Tx) (err error) {
		for i := 0; i < len(t.ended) && err == nil; i++ {
			row.Info.Id = t.ended[i]
			err = tx.InsertSession(row, "", store.Origin{})
		}
		return err
	}))
	t.ended = t.ended[:2]
	step := &v1.AgentEvent{External: true, Step: &v1.AgentEvent_ToolStarted{ToolStarted: &v1.ToolCall{Input: strings.Repeat("x", 4e6)}}}
	events := must.Get(store.EncodeEvents([]*v1.Event{{Kind: &v1.Event_Agent{Agent: step}}}))(s.t)
	for i := range 25 * len(t.ended) {
		s.must(records.Write(s.h.Context(), func(tx *store.Tx) error { return tx.AppendEvents(t.ended[i/25], events) }))
	}
}

// repeat has some clients each call step for loadTime, with no pause, even when told to slow down.
func repeat(ctx context.Context, clients int, step func(ctx context.Context, client int) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(loadTime, cancel).Stop()
	var all errgroup.Group
	for i := range clients {
		all.Go(func() error {
			for ctx.Err() == nil {
				if err := step(ctx, i); err == nil {
					loadSteps.Add(1)
				} else if ctx.Err() == nil && fault.Of(err) != fault.RateLimited {
					return err
				}
			}
			return nil
		})
	}
	return all.Wait()
}

// encoded sends the same bytes as every request, so that a large one costs the sender little.
type encoded struct {
	encoding.CodecV2
	request []byte
}

func (e encoded) Marshal(any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(e.request)}, nil
}

// largeCalls repeats a call whose input is padded to 4 MB.
func (t *busyTenant) largeCalls(s *served, tool, input, want string) load {
	request := &v1.CallToolRequest{SessionId: t.session, Call: &v1.ToolCall{Tool: tool, Input: input + strings.Repeat(" ", 4e6)}}
	codec := grpc.ForceCodecV2(encoded{encoding.GetCodecV2("proto"), must.Get(proto.Marshal(request))(s.t)})
	return func(ctx context.Context) error {
		return repeat(ctx, 1, func(ctx context.Context, _ int) error {
			reply, err := t.api.Agent.CallTool(ctx, request, codec)
			if got := reply.GetResult().GetOutput(); err == nil && !strings.Contains(got, want) {
				return fmt.Errorf("the call gave %q", got)
			}
			return err
		})
	}
}

func (t *busyTenant) refusedCalls(s *served) load {
	calls := t.largeCalls(s, "unknown", "{}", "there is no tool")
	return func(ctx context.Context) error {
		if err := calls(ctx); err != nil {
			return err
		}
		forked, err := t.api.Sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: t.session})
		if err != nil {
			return err
		}
		return t.kill(ctx, forked.Sessions[0].Id)
	}
}

const editorTool, viewEmpty, isEmpty = "str_replace_based_edit_tool", `{"command":"view","path":"empty"}`, "is empty"

// largeSteps are calls that run, and so are stored whole.
func (t *busyTenant) largeSteps(s *served) load {
	return t.largeCalls(s, editorTool, viewEmpty, isEmpty)
}

func (t *busyTenant) interrupts(ctx context.Context) error {
	return repeat(ctx, 2*len(t.ended), func(ctx context.Context, client int) error {
		_, err := t.api.Agent.InterruptTask(ctx, &v1.InterruptTaskRequest{SessionId: t.ended[client/2]})
		return err
	})
}

func (t *busyTenant) mcpCalls(s *served) load {
	must.Get(t.api.Sessions.PauseSession(s.h.Context(), &v1.PauseSessionRequest{SessionId: t.session}))(s.t)
	must.Get(t.api.Sessions.ResumeSession(s.h.Context(), &v1.ResumeSessionRequest{SessionId: t.session, Cold: true}))(s.t)
	web := &http.Client{Transport: &http.Transport{DialContext: s.h.Net.DialHost}}
	call := func(ctx context.Context) error {
		const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + editorTool + `","arguments":` + viewEmpty + `}}`
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+servedMCP+"/mcp/"+t.session, strings.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = http.Header{"Authorization": {"Bearer " + t.key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		response, err := web.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		if err == nil && !strings.Contains(string(reply), isEmpty) {
			return fmt.Errorf("the call gave %q", reply)
		}
		return err
	}
	return func(ctx context.Context) (err error) {
		for i := 0; i < 1000 && err == nil; i++ {
			err = call(ctx)
			loadSteps.Add(1)
		}
		return err
	}
}

func (t *busyTenant) unreadFollowers(ctx context.Context) error {
	for i := range 200 {
		if _, err := t.api.Events.FollowEvents(ctx, &v1.FollowEventsRequest{SessionId: t.ended[i%len(t.ended)]}); err != nil {
			return err
		}
	}
	return wait.Sleep(ctx, loadTime)
}

// idleConnections also checks that a new client with a key gets in.
func (t *busyTenant) idleConnections(s *served) load {
	late := v1.NewServerServiceClient(s.h.DialGRPC(servedAPI, grpc.WithPerRPCCredentials(bearer(t.key))))
	return func(ctx context.Context) error {
		end := time.Now().Add(loadTime)
		for range 4100 {
			var conn net.Conn
			// DialHost would start a thread for each.
			if err := s.h.Net.OnHost(func() (err error) { conn, err = net.Dial("tcp", servedAPI); return err }); err != nil {
				return err
			}
			defer conn.Close()
		}
		if _, err := late.GetServer(ctx, &v1.GetServerRequest{}, grpc.WaitForReady(false)); err != nil {
			return err
		}
		return wait.Sleep(ctx, time.Until(end))
	}
}

// listAll makes the calls of `session list --all`.
func (t *busyTenant) listAll(ctx context.Context) error {
	return repeat(ctx, 1, func(ctx context.Context, _ int) error {
		all, err := t.api.ListSessions(ctx, &v1.ListSessionsRequest{States: []v1.SessionState{v1.SessionState_SESSION_STATE_ENDED}})
		if err == nil && len(all) < endedSessions {
			return fmt.Errorf("%d sessions were listed", len(all))
		}
		return err
	})
}

func wrongKeys(s *served) load {
	stranger := v1.NewServerServiceClient(s.h.DialGRPC(servedAPI, grpc.WithPerRPCCredentials(bearer("e2b_0123"))))
	return func(ctx context.Context) error {
		return repeat(ctx, 64, func(ctx context.Context, _ int) error {
			if _, err := stranger.GetServer(ctx, &v1.GetServerRequest{}); status.Code(err) != codes.Unauthenticated {
				return fmt.Errorf("a wrong key gave: %w", err)
			}
			return nil
		})
	}
}

func (c tenantClient) createAndKill(ctx context.Context, spec *v1.SessionSpec) error {
	id, err := c.create(ctx, spec)
	if err != nil {
		return err
	}
	return c.kill(ctx, id)
}

// fiveTenants take turns to create and kill a session. Their templates are built first.
func fiveTenants(s *served) load {
	var tenants []tenantClient
	var built errgroup.Group
	for range 5 {
		tenant, ctx := s.newTenant(), s.h.Context()
		tenants = append(tenants, tenant)
		built.Go(func() error { return tenant.createAndKill(ctx, smallSpec(128)) })
	}
	s.must(built.Wait())
	return inTurn(func(ctx context.Context, turn int) error {
		return tenants[turn%len(tenants)].createAndKill(ctx, smallSpec(128))
	})
}

// templates asks for a new size each time, which boots a VM.
func (t *busyTenant) templates(ctx context.Context) error {
	return inTurn(func(ctx context.Context, turn int) error { return t.createAndKill(ctx, smallSpec(128+turn)) })(ctx)
}

// inTurn begins steps for loadTime, and lets the last one finish.
func inTurn(step func(ctx context.Context, turn int) error) load {
	return func(ctx context.Context) (err error) {
		for turn, start := 0, time.Now(); err == nil && time.Since(start) < loadTime; turn++ {
			err = step(ctx, turn)
			loadSteps.Add(1)
		}
		return err
	}
}

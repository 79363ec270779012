package brain

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/store/storetest"
	"glovebox/network/policy"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

const testKey, mcpKey = "sk-test-0123456789", `s3cret/"key"+0123`

// rig is a real brain, journal and model server around a session whose guest
// is a temporary directory. test/e2e covers the same ground with VMs.
type rig struct {
	v1.ProcessServiceClient
	v1.FileServiceClient
	guestv1.GuestServiceClient

	t      testing.TB
	brain  *Brain
	model  *modelserver.Server
	env    map[string]string
	id     string
	dir    string
	path   string
	tenant *v1.Tenant
	spec   *v1.SessionSpec
	rules  policy.Set
	ask    func(context.Context, *v1.Approval) bool
	// written, when set, replaces the outcome of a write that it may commit.
	written func(commit func() error) error
	// beforeSnapshot, when set, can hold up or fail a step's snapshot, and noReflinks and noRewind refuse.
	beforeSnapshot       func(step uint32) error
	noReflinks, noRewind error
	// denials are what the gateway refuses during each command.
	denials []*v1.NetworkEvent

	life    context.Context
	endLife context.CancelCauseFunc
	// busy and leases count what has not been released, and waiting the users of a paused guest.
	busy, leases, waiting atomic.Int32
	unsynced              atomic.Bool

	mu         sync.Mutex
	generation uint32
	processes  map[string]*process
	// woken is nil unless the session is paused.
	woken chan struct{}
	// calls has the denials of each open call.
	calls map[string][]*v1.NetworkEvent
	// snapshots has each snapshot, by its id or as "step N".
	snapshots map[string]fakeSnapshot
}

type process struct {
	generation uint32
	pid        int
	done       chan struct{}
	log        string
	exit       *v1.ProcessExit
}

func newRig(t *testing.T, script modelserver.Script) *rig {
	t.Parallel()
	return openRig(t, script)
}

func openRig(t testing.TB, script modelserver.Script) *rig {
	r := &rig{
		t: t, id: "one", dir: t.TempDir(), path: os.Getenv("PATH"), generation: 1, calls: map[string][]*v1.NetworkEvent{}, processes: map[string]*process{}, snapshots: map[string]fakeSnapshot{},
		tenant: &v1.Tenant{Name: "acme", UseOperatorModelKey: true}, model: &modelserver.Server{Key: testKey, Script: script},
	}
	server := httptest.NewServer(r.model)
	r.env = map[string]string{"ANTHROPIC_BASE_URL": server.URL, "ANTHROPIC_API_KEY": testKey, "OPENAI_BASE_URL": server.URL + "/v1", "OPENAI_API_KEY": testKey}
	r.life, r.endLife = context.WithCancelCause(context.Background())
	db := storetest.Open(t, t.TempDir())
	storetest.AddSession(t, db, "acme", r.id, v1.SessionState_SESSION_STATE_RUNNING)
	r.setPolicy("")
	r.open(Config{Store: db, Journal: journal.New(db, hclog.NewNullLogger()), Tenants: r, Secrets: r, Logger: hclog.NewNullLogger()})
	t.Cleanup(func() {
		r.brain.Close()
		r.crash()
		server.Close()
		if r.busy.Load() != 0 || r.leases.Load() != 0 || len(r.calls) != 0 {
			t.Errorf("the brain still has %d holds, %d leases and %d calls", r.busy.Load(), r.leases.Load(), len(r.calls))
		}
		if rejected := r.model.Rejected(); len(rejected) > 0 {
			t.Errorf("the model server rejected requests: %q", rejected)
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) setPolicy(doc string) {
	p, err := policy.Parse("policy", []byte(doc))
	r.must(err)
	r.rules = policy.Set{Session: p}
}

func (r *rig) open(c Config) {
	r.brain = New(c)
	r.brain.getenv, r.brain.tools.Dir, r.brain.backoff = func(name string) string { return r.env[name] }, r.dir, time.Millisecond
}

// restart replaces the brain with one that has only the journal.
func (r *rig) restart() {
	r.brain.Close()
	r.open(r.brain.Config)
	r.must(r.brain.recover(r.t.Context(), r))
}

// crash loses the guest's processes.
func (r *rig) crash() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.generation++
	for _, p := range r.processes {
		p.kill()
		<-p.done
	}
}

func (p *process) kill() {
	select {
	case <-p.done:
	default:
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	}
}

func (r *rig) Tenant(context.Context, string) (*v1.Tenant, error) { return r.tenant, nil }

func (r *rig) Resolve(_ context.Context, _ string, c policy.Credential) (string, error) {
	if c.Secret == "mcp-key" {
		return mcpKey, nil
	} else if c.Secret != "own-key" {
		return "", fault.NotFound.New("no such secret")
	}
	return testKey + "\r\n", nil
}

func (r *rig) Info() *v1.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	info := &v1.Session{Id: r.id, Tenant: "acme", Spec: r.spec, Generation: r.generation, State: v1.SessionState_SESSION_STATE_RUNNING}
	if r.life.Err() != nil {
		info.State, info.Reason = v1.SessionState_SESSION_STATE_ENDED, "killed"
	} else if r.woken != nil {
		info.State = v1.SessionState_SESSION_STATE_PAUSED
	}
	return info
}

func (r *rig) end() {
	r.endLife(fault.SessionEnded.New("session %s has ended", r.id))
	r.crash()
}

func (r *rig) pause() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.woken = make(chan struct{})
}

func (r *rig) Wake(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.woken != nil {
		close(r.woken)
		r.woken = nil
	}
	return context.Cause(r.life)
}

// awaitRunning does not wake the session, as engineSandbox does not.
func (r *rig) awaitRunning(ctx context.Context) error {
	r.mu.Lock()
	woken := r.woken
	r.mu.Unlock()
	if woken != nil {
		defer count(&r.waiting)()
		select {
		case <-woken:
		case <-r.life.Done():
		case <-ctx.Done():
		}
	}
	return cmp.Or(context.Cause(r.life), ctx.Err())
}

func count(open *atomic.Int32) (release func()) {
	open.Add(1)
	return func() { open.Add(-1) }
}

func (r *rig) Context() context.Context                     { return r.life }
func (r *rig) Policy() (policy.Set, error)                  { return r.rules, nil }
func (r *rig) Busy() func()                                 { return count(&r.busy) }
func (r *rig) Ask(ctx context.Context, a *v1.Approval) bool { return r.ask != nil && r.ask(ctx, a) }

func (r *rig) beginCall(id string) func() []*v1.NetworkEvent {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[id] = nil
	return func() []*v1.NetworkEvent {
		r.mu.Lock()
		defer r.mu.Unlock()
		defer delete(r.calls, id)
		return r.calls[id]
	}
}

func (r *rig) guest(ctx context.Context, generation uint32) (guestLease, error) {
	if err := r.awaitRunning(ctx); err != nil {
		return guestLease{}, err
	}
	current := r.Info().GetGeneration()
	if generation != 0 && generation != current {
		return guestLease{}, fault.VMLost.New("lost")
	}
	return guestLease{r, r, r, current, count(&r.leases)}, nil
}

func (r *rig) spawn(id string, spec *v1.ProcessSpec) (*process, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.processes[id]; p != nil {
		return p, nil
	}
	if r.busy.Load() == 0 {
		r.t.Error("a command started in a session that may idle")
	}
	r.unsynced.Store(true)
	for id := range r.calls {
		r.calls[id] = append(r.calls[id], r.denials...)
	}
	p := &process{generation: r.generation, done: make(chan struct{}), log: filepath.Join(r.dir, "."+id)}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(spec.GetArgv()[0], spec.GetArgv()[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Env, cmd.SysProcAttr = r.dir, log, []string{"PATH=" + r.path, "INHERITED=1"}, &syscall.SysProcAttr{Setsid: true}
	for name, value := range spec.GetEnv() {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r.processes[id], p.pid = p, cmd.Process.Pid
	timer := time.AfterFunc(spec.GetTimeout().AsDuration(), p.kill)
	go func() {
		_ = cmd.Wait()
		p.exit = &v1.ProcessExit{Code: int32(cmd.ProcessState.ExitCode()), TimedOut: !timer.Stop()}
		close(p.done)
	}()
	return p, nil
}

func (r *rig) Attach(ctx context.Context, req *v1.AttachProcessRequest, send func(*v1.AttachProcessResponse) error) error {
	if err := r.awaitRunning(ctx); err != nil {
		return err
	}
	p, err := r.spawn(req.GetProcessId(), req.GetSpec())
	if err != nil {
		return err
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.generation != r.Info().GetGeneration() {
		return fault.VMLost.New("lost")
	}
	output, err := os.ReadFile(p.log)
	return errors.Join(err,
		send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Output{Output: &v1.ProcessOutput{Data: output}}}),
		send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Exit{Exit: p.exit}}))
}

func (r *rig) SignalProcess(_ context.Context, req *v1.SignalProcessRequest, _ ...grpc.CallOption) (*v1.SignalProcessResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.processes[req.GetProcessId()]
	if p == nil {
		return nil, status.Error(codes.NotFound, "no such process")
	}
	p.kill()
	return &v1.SignalProcessResponse{}, nil
}

func (r *rig) Sync(context.Context, *guestv1.SyncRequest, ...grpc.CallOption) (*guestv1.SyncResponse, error) {
	r.unsynced.Store(false)
	return &guestv1.SyncResponse{}, nil
}

// local maps /workspace onto the rig's directory.
func (r *rig) local(path string) string {
	if rest, err := filepath.Rel("/workspace", path); err == nil && filepath.IsLocal(rest) {
		return filepath.Join(r.dir, rest)
	}
	return filepath.Join(r.dir, filepath.Base(path))
}

func fileError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return status.Error(codes.NotFound, "no such file")
	}
	return err
}

func fileInfo(path string, dir bool) *v1.FileInfo {
	if dir {
		return &v1.FileInfo{Path: path, Type: v1.FileType_FILE_TYPE_DIRECTORY}
	}
	return &v1.FileInfo{Path: path, Type: v1.FileType_FILE_TYPE_REGULAR}
}

func (r *rig) StatFile(_ context.Context, req *v1.StatFileRequest, _ ...grpc.CallOption) (*v1.StatFileResponse, error) {
	info, err := os.Stat(r.local(req.GetPath()))
	return &v1.StatFileResponse{Info: fileInfo(req.GetPath(), err == nil && info.IsDir())}, fileError(err)
}

func (r *rig) ListFiles(_ context.Context, req *v1.ListFilesRequest, _ ...grpc.CallOption) (*v1.ListFilesResponse, error) {
	entries, err := os.ReadDir(r.local(req.GetPath()))
	list := &v1.ListFilesResponse{}
	for _, entry := range entries {
		list.Files = append(list.Files, fileInfo(filepath.Join(req.GetPath(), entry.Name()), entry.IsDir()))
	}
	return list, fileError(err)
}

type reader struct {
	grpc.ClientStream
	data []byte
}

func (s *reader) Recv() (*v1.ReadFileResponse, error) {
	data := s.data
	if s.data = nil; len(data) == 0 {
		return nil, io.EOF
	}
	return &v1.ReadFileResponse{Data: data}, nil
}

func (r *rig) ReadFile(_ context.Context, req *v1.ReadFileRequest, _ ...grpc.CallOption) (v1.FileService_ReadFileClient, error) {
	data, err := os.ReadFile(r.local(req.GetPath()))
	return &reader{data: data}, fileError(err)
}

type writer struct {
	grpc.ClientStream
	rig   *rig
	first *v1.WriteFileRequest
}

func (s *writer) Send(req *v1.WriteFileRequest) error {
	if s.first == nil {
		s.first = req
	} else {
		s.first.Data = append(s.first.Data, req.GetData()...)
	}
	return nil
}

func (s *writer) CloseAndRecv() (*v1.WriteFileResponse, error) {
	commit := func() error { return os.WriteFile(s.rig.local(s.first.GetPath()), s.first.GetData(), 0o600) }
	if s.rig.written != nil {
		return nil, s.rig.written(commit)
	}
	return nil, commit()
}

func (r *rig) WriteFile(context.Context, ...grpc.CallOption) (v1.FileService_WriteFileClient, error) {
	return &writer{rig: r}, nil
}

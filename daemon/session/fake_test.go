package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"glovebox/daemon/egress"
	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	"glovebox/daemon/machine"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/jailer"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// world is a host whose guests outlive its engines. It fails the test when an
// engine does what would corrupt a real guest.
type world struct {
	t        testing.TB
	stateDir string
	// agentVersion is the protocol of the guests that boot.
	agentVersion atomic.Uint32
	// writesOnRun has a restored guest write to its disk as soon as it runs.
	writesOnRun atomic.Bool
	// clock gives each write to a disk a time of its own.
	clock atomic.Int64

	mu     sync.Mutex // guards guests, and each fakeGuest
	guests map[string]*fakeGuest
}

// disk is a guest's disk, as the file holds it.
type disk struct {
	Value  string
	Writes int
}

// memory is what a snapshot holds.
type memory struct {
	Value   string
	Version uint32
	// Outputs has each process that ran, by id.
	Outputs map[string]string
	// Disk is the guest's cache of its file system.
	Disk disk
}

func readJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}

// fakeGuest is a VMM with its guest, whose agent runs "write VALUE" and "read".
type fakeGuest struct {
	lastPrepare atomic.Pointer[guestv1.PrepareRequest]

	guestv1.UnimplementedGuestServiceServer
	v1.UnimplementedProcessServiceServer
	v1.UnimplementedFileServiceServer
	world    *world
	dir      machine.Dir
	listener *bufconn.Listener
	server   *grpc.Server
	life     context.Context
	die      context.CancelFunc

	memory memory
	// running is closed while the CPUs run.
	running chan struct{}
	// prepared is cleared when they stop.
	prepared bool
}

func (w *world) newGuest(id string, dir machine.Dir, m memory) *fakeGuest {
	g := &fakeGuest{world: w, dir: dir, memory: m, listener: bufconn.Listen(64 << 10), server: grpc.NewServer(), running: make(chan struct{})}
	g.life, g.die = context.WithCancel(context.Background())
	guestv1.RegisterGuestServiceServer(g.server, g)
	v1.RegisterProcessServiceServer(g.server, g)
	v1.RegisterFileServiceServer(g.server, g)
	go g.server.Serve(g.listener) //nolint:errcheck // it ends at Stop
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.guests {
		if other.dir == dir {
			w.t.Errorf("%s has two VMs", dir.Path())
		}
	}
	w.guests[id] = g
	return g
}

func (w *world) guest(id string) *fakeGuest {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.guests[id]
}

// kill ends the chosen guests, as a crash of their VMMs would.
func (w *world) kill(chosen func(id string, g *fakeGuest) bool) {
	w.mu.Lock()
	var dead []*fakeGuest
	for id, g := range w.guests {
		if chosen(id, g) {
			dead = append(dead, g)
			g.die()
			delete(w.guests, id)
		}
	}
	w.mu.Unlock()
	for _, g := range dead {
		g.server.Stop()
	}
}

func (w *world) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.guests)
}

func (g *fakeGuest) isRunningLocked() bool {
	select {
	case <-g.running:
		return true
	default:
		return false
	}
}

func (g *fakeGuest) setRunning(run bool) error {
	g.world.mu.Lock()
	defer g.world.mu.Unlock()
	switch {
	case g.life.Err() != nil:
		return jailer.ErrNotRunning
	case run == g.isRunningLocked():
	case !run:
		g.running, g.prepared = make(chan struct{}), false
	case g.world.writesOnRun.Load():
		close(g.running)
		return g.writeLocked(g.memory.Disk.Value)
	default:
		close(g.running)
	}
	return nil
}

func (g *fakeGuest) writeLocked(value string) error {
	g.memory.Disk = disk{value, g.memory.Disk.Writes + 1}
	return errors.Join(writeJSON(g.dir.Disk(), g.memory.Disk), os.Chtimes(g.dir.Disk(), time.Time{}, time.Unix(g.world.clock.Add(1), 0)))
}

// execute calls fn once the CPUs run.
func (g *fakeGuest) execute(ctx context.Context, fn func() error) error {
	for {
		g.world.mu.Lock()
		running := g.running
		if g.isRunningLocked() && g.life.Err() == nil {
			defer g.world.mu.Unlock()
			return fn()
		}
		g.world.mu.Unlock()
		if g.life.Err() != nil {
			running = nil
		}
		select {
		case <-running:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (g *fakeGuest) Ping(ctx context.Context, _ *guestv1.PingRequest) (*guestv1.PingResponse, error) {
	return &guestv1.PingResponse{}, g.execute(ctx, func() error { return nil })
}

func (g *fakeGuest) Sync(ctx context.Context, _ *guestv1.SyncRequest) (*guestv1.SyncResponse, error) {
	return &guestv1.SyncResponse{}, g.execute(ctx, func() error { return nil })
}

func (g *fakeGuest) Prepare(ctx context.Context, req *guestv1.PrepareRequest) (*guestv1.PrepareResponse, error) {
	reply := &guestv1.PrepareResponse{}
	return reply, g.execute(ctx, func() error {
		g.prepared, reply.ProtocolVersion = true, g.memory.Version
		g.lastPrepare.Store(req)
		return nil
	})
}

func (g *fakeGuest) ExportArchive(*v1.ExportArchiveRequest, grpc.ServerStreamingServer[v1.ExportArchiveResponse]) error {
	return nil
}

func (g *fakeGuest) ListProcesses(ctx context.Context, _ *v1.ListProcessesRequest) (*v1.ListProcessesResponse, error) {
	reply := &v1.ListProcessesResponse{}
	return reply, g.execute(ctx, func() error {
		for id := range g.memory.Outputs {
			reply.Processes = append(reply.Processes, &v1.Process{Id: id, Exit: &v1.ProcessExit{}})
		}
		return nil
	})
}

func (g *fakeGuest) AttachProcess(req *v1.AttachProcessRequest, out grpc.ServerStreamingServer[v1.AttachProcessResponse]) error {
	var output string
	err := g.execute(out.Context(), func() (err error) {
		var ran bool
		if output, ran = g.memory.Outputs[req.ProcessId]; ran {
			return nil
		}
		switch argv := req.Spec.GetArgv(); {
		case argv == nil:
			return status.Error(codes.NotFound, "no such process")
		case argv[0] == "write":
			g.memory.Value, err = argv[1], g.writeLocked(argv[1])
		default:
			output = fmt.Sprintf("memory=%s disk=%s prepared=%v", g.memory.Value, g.memory.Disk.Value, g.prepared)
		}
		g.memory.Outputs[req.ProcessId] = output
		return err
	})
	if err != nil {
		return err
	}
	err = out.Send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Process{Process: &v1.Process{Id: req.ProcessId}}})
	if rest := output[req.Offset:]; rest != "" {
		data := &v1.ProcessOutput{Offset: req.Offset, Stream: v1.OutputStream_OUTPUT_STREAM_STDOUT, Data: []byte(rest)}
		err = errors.Join(err, out.Send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Output{Output: data}}))
	}
	return errors.Join(err, out.Send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Exit{Exit: &v1.ProcessExit{}}}))
}

// fakeMachines is one engine's access to a world. Every change is a step, so a
// test can fail it. It has no pool.
type fakeMachines struct {
	*world
	engine *Engine
	// leftovers holds the *fakeVM whose removal failed.
	leftovers sync.Map
}

func (m *fakeMachines) VMM() (jailer.Info, string, error) { return jailer.Info{Name: "fake"}, "", nil }
func (m *fakeMachines) Claim(machine.Shape) vm            { return nil }
func (m *fakeMachines) Unclaim(machine.Shape, vm) {
	m.t.Error("a VM that was never claimed was given back")
}
func (m *fakeMachines) KeepWarm(machine.Shape, bool)    {}
func (m *fakeMachines) Unpool(func(machine.Shape) bool) {}
func (m *fakeMachines) Pooled() int                     { return 0 }
func (m *fakeMachines) HoldImage(string, string) error  { return nil }
func (m *fakeMachines) ReleaseImages(string) error      { return nil }
func (m *fakeMachines) Type() (string, error)           { return "fake", nil }
func (m *fakeMachines) Close()                          {}
func (m *fakeMachines) Housekeep(context.Context) error { return m.Vacate("") }

func (m *fakeMachines) Renew(shape machine.Shape) (machine.Shape, error) {
	shape.VMM = "fake-1"
	return shape, nil
}

func (m *fakeMachines) Plan(tenant string, spec *v1.SessionSpec) (machine.Shape, images.Image, error) {
	shape, err := m.Renew(machine.Shape{Tenant: tenant, VCPUs: spec.Vcpus, MemoryBytes: spec.MemoryBytes, DiskBytes: spec.DiskBytes})
	return shape, images.Image{}, err
}

func (m *fakeMachines) Vacate(dir string) (err error) {
	for key := range m.leftovers.Range {
		if v := key.(*fakeVM); dir == "" || v.dir == dir {
			err = errors.Join(err, v.Destroy())
		}
	}
	return err
}

func (m *fakeMachines) CopyDir(_ machine.Shape, from, to string) error {
	return machine.DirOf(m.stateDir, to).CopyFrom(machine.DirOf(m.stateDir, from))
}

func (m *fakeMachines) readMemory(id machine.SnapshotID, into *memory) error {
	if readJSON(filepath.Join(machine.DirOf(m.stateDir, id.Dir).Snapshot(id.Name), "memory"), into) != nil {
		return fault.Damaged.Wrap(jailer.ErrBadSnapshot, "its stored memory is damaged")
	}
	return nil
}

func (m *fakeMachines) CheckMemory(_ machine.Shape, id machine.SnapshotID) error {
	return m.readMemory(id, &memory{})
}

func (m *fakeMachines) RemoveDir(id, _ string) error {
	return os.RemoveAll(machine.DirOf(m.stateDir, id).Path())
}

func (m *fakeMachines) Clone(ctx context.Context, shape machine.Shape, dir string, ready func(vm) error) error {
	made := machine.DirOf(m.stateDir, dir)
	if err := errors.Join(os.MkdirAll(made.Path(), 0o700), writeJSON(made.Disk(), disk{})); err != nil {
		return err
	}
	v, err := m.Start(ctx, machine.Launch{Shape: shape, Dir: dir})
	if err != nil {
		return err
	}
	return ready(v)
}

func (m *fakeMachines) Start(ctx context.Context, l machine.Launch) (_ vm, err error) {
	if err := m.Vacate(l.Dir); err != nil {
		return nil, err
	}
	e, dir := m.engine, machine.DirOf(m.stateDir, l.Dir)
	v := &fakeVM{machines: m, id: machine.NewID(), dir: l.Dir}
	defer func() {
		if err != nil {
			v.Discard()
		}
	}()
	err = e.steps.Do("record the VM", func() error {
		record := fmt.Appendf(nil, "[%q, %q]", v.id, v.dir)
		return e.cfg.Store.Write(ctx, func(tx *store.Tx) error { return tx.InsertVM(v.id, e.owner.name, v.dir, record) })
	})
	if err != nil {
		return nil, err
	}
	return v, e.steps.Do("start the VMM", func() error {
		state := memory{Version: m.agentVersion.Load(), Outputs: map[string]string{}}
		if err := readJSON(dir.Disk(), &state.Disk); err != nil {
			return err
		}
		if onDisk := state.Disk; l.Snapshot.Name != "" {
			if err := m.readMemory(l.Snapshot, &state); err != nil {
				return err
			} else if state.Disk != onDisk {
				m.t.Errorf("memory that saw the disk %v was restored onto %v", state.Disk, onDisk)
			}
		}
		if v.connect(m.newGuest(v.id, dir, state)); l.Stopped {
			v.stops = machine.ForStart
		}
		return v.guest.setRunning(!l.Stopped)
	})
}

func (m *fakeMachines) Inherit(ctx context.Context, owner string) (vms []vm, err error) {
	records, err := m.engine.cfg.Store.VMs(ctx, owner)
	for _, record := range records {
		var names [2]string
		err = errors.Join(err, json.Unmarshal([]byte(record), &names))
		vms = append(vms, &fakeVM{machines: m, id: names[0], dir: names[1]})
	}
	return vms, err
}

type fakeVM struct {
	machines   *fakeMachines
	id, dir    string
	guest      *fakeGuest
	client     *guest.Client
	ctx        context.Context
	disconnect context.CancelFunc
	stoodStill atomic.Bool
	// owner is the gateway's, and applied what it last read of the policy.
	owner   egress.Owner
	applied atomic.Value

	stopsMu sync.Mutex
	stops   machine.StopReason
}

func (v *fakeVM) ID() string                  { return v.id }
func (v *fakeVM) Dir() string                 { return v.dir }
func (v *fakeVM) Client() *guest.Client       { return v.client }
func (v *fakeVM) Context() context.Context    { return v.ctx }
func (v *fakeVM) Usage() machine.Usage        { return machine.Usage{} }
func (v *fakeVM) Cause() string               { return "the test killed it" }
func (v *fakeVM) NeedsPrepare() bool          { return v.stoodStill.Load() }
func (v *fakeVM) SnapshotSpace(string) uint64 { return 4096 }
func (v *fakeVM) CloseGateway()               {}
func (v *fakeVM) Discard()                    { _ = v.Destroy() }

func (v *fakeVM) step(name string, do func() error) error {
	return v.machines.engine.steps.Do(name, do)
}

func (v *fakeVM) connect(g *fakeGuest) {
	v.guest, v.client = g, guest.Connect(func(ctx context.Context) (net.Conn, error) { return g.listener.DialContext(ctx) }, false)
	v.ctx, v.disconnect = context.WithCancel(g.life)
}

func (v *fakeVM) OpenGateway(session egress.Session) error {
	v.owner = session.Owner
	return v.step("open the gateway", v.SyncGateway)
}

func (v *fakeVM) SyncGateway() error {
	rules, err := v.owner.Rules()
	v.applied.Store(rules.PolicyText)
	return err
}

func (v *fakeVM) KillGateway() error {
	v.applied.Store("killed")
	return nil
}

func (v *fakeVM) Prepare(ctx context.Context, req *guestv1.PrepareRequest) error {
	return v.step("prepare the guest", func() error {
		v.stoodStill.Store(false)
		_, err := v.client.Control.Prepare(ctx, req)
		if err != nil {
			v.stoodStill.Store(true)
		}
		return err
	})
}

func (v *fakeVM) setStops(change func(machine.StopReason) machine.StopReason) error {
	v.stopsMu.Lock()
	defer v.stopsMu.Unlock()
	v.stops = change(v.stops)
	v.stoodStill.Store(true)
	return v.guest.setRunning(v.stops == 0)
}

func (v *fakeVM) Stop(_ context.Context, why machine.StopReason) error {
	return v.setStops(func(stops machine.StopReason) machine.StopReason { return stops | why })
}

func (v *fakeVM) Run(_ context.Context, why machine.StopReason) error {
	return v.setStops(func(stops machine.StopReason) machine.StopReason { return stops &^ why })
}

func (v *fakeVM) Snapshot(ctx context.Context, path string, _ bool) error {
	v.client.Reset()
	if err := v.step("stop the VM", func() error { return v.Stop(ctx, machine.ForSnapshot) }); err != nil {
		return err
	}
	return v.step("store the memory", func() error {
		v.machines.mu.Lock()
		defer v.machines.mu.Unlock()
		return errors.Join(os.Mkdir(path, 0o700), writeJSON(filepath.Join(path, "memory"), v.guest.memory))
	})
}

func (v *fakeVM) Attach(_ context.Context, stop machine.StopReason) error {
	g := v.machines.guest(v.id)
	if g == nil {
		return machine.GoneError{}
	}
	return v.step("attach to the VM", func() error {
		v.connect(g)
		return v.setStops(func(machine.StopReason) machine.StopReason { return stop })
	})
}

func (v *fakeVM) Detach() {
	if v.client != nil {
		v.disconnect()
		v.client.Close()
	}
}

func (v *fakeVM) Destroy() error {
	m := v.machines
	v.Detach()
	m.leftovers.Store(v, nil)
	err := v.step("destroy the VM", func() error {
		m.kill(func(id string, _ *fakeGuest) bool { return id == v.id })
		return nil
	})
	if err != nil {
		return err
	}
	return v.step("forget the VM", func() error {
		m.leftovers.Delete(v)
		return m.engine.cfg.Store.Write(context.Background(), func(tx *store.Tx) error { return tx.DeleteVM(v.id) })
	})
}

func sortedKeys[K ~string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/guest"
	"glovebox/internal/sparse"
	"glovebox/internal/termsafe"
	"glovebox/jailer"
	"glovebox/network/gateway"
	"glovebox/network/netns"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// vmRecord is a VM's row. Its JSON belongs to the store's format.
type vmRecord struct {
	Folder      string      `json:"folder"`
	VMMDir      string      `json:"vmm_dir"`
	ImageDigest string      `json:"image_digest"`
	Spec        jailer.Spec `json:"spec"`
}

// machine is a VM with this process's handles on it. Any of them may be nil
// while it is half built.
type machine struct {
	vmRecord
	vm         jailer.VM
	client     *guest.Client
	namespace  *netns.Namespace
	gateway    *gateway.Handle
	releaseUID func()
	// stale says that the guest has to be prepared again before its next call.
	stale atomic.Bool
	exits exitWatch
	// stalled, which Session.mu guards, says that the VM stands still for lack of
	// space. stalling is set while that is being changed.
	stalled  bool
	stalling atomic.Bool
	// stopsMu is held across each stop and start of the CPUs, and guards stops.
	stopsMu sync.Mutex
	stops   stopReason
	// ctx ends when the VM dies or the handles are dropped.
	ctx    context.Context
	cancel context.CancelFunc
}

// launch says how to start a VM.
type launch struct {
	shape  shape
	folder string
	// diskFrom is copied to the folder as its disk. Empty keeps the one there.
	diskFrom string
	snapshot string
	// paused leaves a restored VM stopped.
	paused   bool
	template bool
}

// startMachine starts a VM and returns before its agent has answered.
func (e *Engine) startMachine(ctx context.Context, l launch) (_ *machine, err error) {
	vmm, err := e.openVMM(l.shape.VMMDir)
	if err != nil {
		return nil, err
	}
	uid, releaseUID, err := jailer.AllocateUID()
	if err != nil {
		return nil, err
	}
	m := &machine{releaseUID: releaseUID, vmRecord: vmRecord{
		Folder: l.folder, VMMDir: l.shape.VMMDir, ImageDigest: l.shape.ImageDigest, Spec: e.jailSpec(l, uid),
	}}
	defer func() {
		if err != nil {
			e.discard(m)
		}
	}()
	err = e.steps(
		step{"record the VM", func() error { return e.recordVM(ctx, m.vmRecord) }},
		step{"make the VM's disk and network", func() error {
			var diskErr error
			var disk sync.WaitGroup
			disk.Go(func() { diskErr = e.makeFolder(l) })
			var err error
			m.namespace, err = netns.Create(ctx, m.Spec.ID, uid)
			disk.Wait()
			return cmp.Or(diskErr, err)
		}},
		step{"start the VMM", func() (err error) {
			spec := m.Spec
			spec.NetNS = m.namespace.Path()
			m.vm, err = vmm.Start(ctx, spec)
			return err
		}},
	)
	if err != nil {
		return nil, err
	}
	m.connect(vmm.Info())
	return m, nil
}

func (e *Engine) jailSpec(l launch, uid int) jailer.Spec {
	root := "glovebox.root=ro"
	if l.shape.WritableRoot {
		root = "glovebox.root=rw"
	}
	return jailer.Spec{
		ID: newID(), UID: uid, VCPUs: int(l.shape.VCPUs), MemoryBytes: int64(l.shape.MemoryBytes),
		Kernel: l.shape.Kernel, Initramfs: l.shape.Initramfs, Root: l.shape.ImagePath, KernelArgs: []string{root},
		Disk: e.disk(l.folder), DiskBytesPerSecond: e.cfg.Limits.DiskBytesPerSecond, DiskOpsPerSecond: e.cfg.Limits.DiskOpsPerSecond,
		Snapshot: l.snapshot, Paused: l.paused, Template: l.template, Throwaway: !e.cfg.Daemon,
	}
}

func (e *Engine) recordVM(ctx context.Context, r vmRecord) error {
	body, err := json.Marshal(r)
	if err == nil {
		_, err = e.cfg.Store.Exec(ctx, "INSERT INTO vms (id, owner, folder, record) VALUES (?, ?, ?, ?)", r.Spec.ID, e.owner.name, r.Folder, string(body))
	}
	return err
}

func (e *Engine) makeFolder(l launch) error {
	if l.diskFrom == "" {
		return nil
	}
	if err := e.cfg.Images.Hold(l.shape.ImageDigest, l.folder); err != nil {
		return err
	}
	// A first try may have left a disk.
	if err := os.RemoveAll(e.folder(l.folder)); err != nil {
		return err
	}
	if err := os.Mkdir(e.folder(l.folder), 0o700); err != nil {
		return err
	}
	return sparse.Copy(e.disk(l.folder), l.diskFrom)
}

// attachMachine takes over a VM that an earlier daemon started.
func (e *Engine) attachMachine(ctx context.Context, r vmRecord) (*machine, error) {
	vmm, err := e.openVMM(r.VMMDir)
	if err != nil {
		return nil, err
	}
	m := &machine{vmRecord: r}
	if m.vm, err = vmm.Attach(ctx, r.Spec); err != nil {
		return nil, err
	}
	m.connect(vmm.Info())
	if m.namespace, err = netns.Open(m.vm.NetNSPath()); err == nil {
		// The last daemon may have left it running or stopped.
		if level, _ := e.space.shortage(); level == noSpace {
			m.stalled, err = true, m.stop(ctx, forSpace)
		} else {
			err = m.vm.Resume(ctx)
		}
	}
	if err != nil {
		m.drop()
		return nil, err
	}
	return m, nil
}

func (m *machine) connect(vmm jailer.Info) {
	m.client = guest.Connect(m.vm.Dial, vmm.Serial)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	go func() {
		select {
		case <-m.vm.Done():
			m.cancel()
		case <-m.ctx.Done():
		}
	}()
}

// stopReason is a set of reasons for a VM's CPUs to stand still.
type stopReason uint8

const (
	forSnapshot stopReason = 1 << iota
	forSpace
)

// stop stops the CPUs, which run again only when every reason is gone.
func (m *machine) stop(ctx context.Context, why stopReason) error {
	m.stopsMu.Lock()
	defer m.stopsMu.Unlock()
	if m.stops == 0 {
		if err := m.vm.Pause(ctx); err != nil {
			return err
		}
	}
	m.stops |= why
	return nil
}

// run takes a reason away. It may follow a stop that failed.
func (m *machine) run(ctx context.Context, why stopReason) error {
	m.stopsMu.Lock()
	defer m.stopsMu.Unlock()
	if m.stops &^= why; m.stops != 0 {
		return nil
	}
	return m.vm.Resume(ctx)
}

// bound returns a context that also ends with the VM, and after the time that
// a guest has to answer.
func (e *Engine) bound(ctx context.Context, m *machine) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.BootTimeout)
	stop := context.AfterFunc(m.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// prepare gives the guest entropy and the time, with whatever req holds. It is
// also the round trip that proves the VM ready.
func (e *Engine) prepare(ctx context.Context, m *machine, req *guestv1.PrepareRequest) error {
	if err := e.cfg.Step("prepare the guest"); err != nil {
		return err
	}
	defer e.timeStep("prepare the guest")()
	bounded, done := e.bound(ctx, m)
	defer done()
	req.Entropy = make([]byte, 64)
	for {
		_, _ = rand.Read(req.Entropy) // it cannot fail
		req.Time = timestamppb.Now()
		_, err := m.client.Control.Prepare(bounded, req)
		if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
			if err = m.client.WaitReady(bounded); err == nil {
				continue
			}
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case m.ctx.Err() != nil:
			return noAnswer(": its VM ended (%s); check --kernel, --image and --memory, or run `glovebox doctor`%s", m.vm.Cause(), m.lastWords())
		case bounded.Err() != nil:
			return noAnswer(" within %s; check --kernel, or run `glovebox doctor`%s", e.cfg.BootTimeout, m.lastWords())
		}
		return err
	}
}

// lastWords is the end of the console, for an error.
func (m *machine) lastWords() string {
	lines := strings.FieldsFunc(string(m.vm.Console()), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return ""
	}
	text := "\nThe console ends with:"
	// An oops says what and where in its first lines, and ends with registers.
	oops := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, " RIP: ") })
	for i, line := range lines {
		if i >= len(lines)-4 || i >= oops-5 && i <= oops {
			text += "\n  " + termsafe.Line(clip(line, 200))
		}
	}
	return text
}

// drop closes this process's handles, and leaves the VM as it is.
func (m *machine) drop() {
	if m.gateway != nil {
		m.gateway.Close()
	}
	if m.client != nil {
		m.cancel()
		m.client.Close()
		m.vm.Close()
	}
	if m.namespace != nil {
		m.namespace.Close()
	}
}

// step is one change to the host or the store.
type step struct {
	name string
	do   func() error
}

// steps runs each in turn, up to the first failure.
func (e *Engine) steps(steps ...step) error {
	for _, s := range steps {
		err := e.cfg.Step(s.name)
		if err == nil {
			done := e.timeStep(s.name)
			err = s.do()
			done()
		}
		if _, forUser := status.FromError(err); !forUser {
			return stepError{s.name, err}
		} else if err != nil {
			return err
		}
	}
	return nil
}

package machine

import (
	"context"
	"sync"
	"sync/atomic"

	"glovebox/daemon/egress"
	"glovebox/daemon/guest"
	"glovebox/daemon/store"
	"glovebox/jailer"
	"glovebox/network/netns"
)

// VM is a VM's record with this process's handles on it. An inherited one has
// no handles before Attach. Attach, OpenGateway, Detach and Destroy are for one
// caller at a time, and no other call may overlap the first two.
type VM struct {
	host       *Host
	record     record
	releaseUID func()

	vmm       jailer.VM
	client    *guest.Client
	namespace *netns.Namespace
	gateway   *egress.Gateway
	// ctx ends when the VM dies or the handles are dropped.
	ctx context.Context
	// disconnect is set from connect until the handles are dropped.
	disconnect context.CancelFunc

	// stoodStill is set when the CPUs stop or go on, until the guest is prepared.
	stoodStill atomic.Bool
	// stopsMu is held across each stop and start of the CPUs, and guards stops.
	stopsMu sync.Mutex
	stops   StopReason

	usageMu sync.Mutex // guards the fields below
	used    store.VMUsage
	// meteredPID is the VMM's, from connect until the handles are dropped.
	meteredPID int
}

// ID returns the VM's own id.
func (v *VM) ID() string { return v.record.Spec.ID }

// Dir returns the id of the directory with the VM's disk.
func (v *VM) Dir() string { return v.record.Dir }

// Client returns the client of the guest agent.
func (v *VM) Client() *guest.Client { return v.client }

// Context ends when the VM dies, or is detached or destroyed.
func (v *VM) Context() context.Context { return v.ctx }

// Cause says why the VM died.
func (v *VM) Cause() string { return v.vmm.Cause() }

func (v *VM) connect(vmm jailer.Info) {
	ctx, cancel := context.WithCancel(context.Background())
	v.client, v.ctx, v.disconnect = guest.Connect(v.vmm.Dial, vmm.Serial), ctx, cancel
	v.startMeter()
	exited := v.vmm.Done()
	go func() {
		select {
		case <-exited:
			cancel()
		case <-ctx.Done():
		}
	}()
}

// dropHandles can be repeated, and works on a VM that is half built.
func (v *VM) dropHandles() {
	if v.gateway != nil {
		v.gateway.Detach()
	}
	if v.disconnect != nil {
		v.stopMeter()
		v.disconnect()
		v.client.Close()
		v.vmm.Close()
		v.disconnect = nil
	}
	if v.namespace != nil {
		v.namespace.Close()
		v.namespace = nil
	}
}

// OpenGateway gives the VM a network, or takes over the gateway that an inherited one has.
func (v *VM) OpenGateway(session egress.Session) error {
	h := v.host
	return h.cfg.Steps.Do("open the gateway", func() (err error) {
		v.gateway, err = h.cfg.Gateway.Open(egress.VM{Host: h.jails, Spec: h.spec(v.record), Namespace: v.namespace}, session)
		return err
	})
}

// SyncGateway returns once the gateway has closed what its session no longer allows.
func (v *VM) SyncGateway() error { return v.gateway.Sync() }

// KillGateway takes SyncGateway's place for an inherited VM that is not attached.
func (v *VM) KillGateway() error {
	return v.host.cfg.Gateway.Kill(egress.VM{Host: v.host.jails, Spec: v.host.spec(v.record)})
}

// CloseGateway resets the guest's connections, and returns once their events are
// with the journal. It can be repeated, and Destroy does it too.
func (v *VM) CloseGateway() {
	if v.gateway != nil {
		v.gateway.Close()
	}
}

// StopReason is a set of reasons for a VM's CPUs to stand still.
type StopReason uint8

const (
	// ForStart holds a VM that was restored or pooled until its session is on record.
	ForStart StopReason = 1 << iota
	ForSnapshot
	ForSpace
	// ForFence lasts until the VM is attached anew.
	ForFence
)

// Stop stops the CPUs, which run again only when every reason is gone.
func (v *VM) Stop(ctx context.Context, why StopReason) error {
	v.stopsMu.Lock()
	defer v.stopsMu.Unlock()
	if v.stops == 0 {
		if err := v.vmm.Pause(ctx); err != nil {
			return err
		}
	}
	v.stops |= why
	v.stoodStill.Store(true)
	return nil
}

// Run takes a reason away. It may follow a Stop that failed.
func (v *VM) Run(ctx context.Context, why StopReason) error {
	v.stopsMu.Lock()
	defer v.stopsMu.Unlock()
	v.stoodStill.Store(true)
	if v.stops &^= why; v.stops != 0 {
		return nil
	}
	return v.vmm.Resume(ctx)
}

// SnapshotSpace returns what a snapshot into dir takes of the state directory's file system.
func (v *VM) SnapshotSpace(dir string) uint64 {
	scratch, stored := v.vmm.SnapshotSpace()
	if v.host.cfg.Space.Excludes(dir) {
		return uint64(scratch)
	}
	return uint64(scratch + stored)
}

// Snapshot stores the memory in the new directory path, and leaves the VM stopped
// ForSnapshot, even if it fails. Only a durable one outlasts a crash of the host.
func (v *VM) Snapshot(ctx context.Context, path string, durable bool) error {
	steps := v.host.cfg.Steps
	v.client.Reset()
	if err := steps.Do("stop the VM", func() error { return v.Stop(ctx, ForSnapshot) }); err != nil {
		return err
	}
	return steps.Do("store the memory", func() error {
		if durable {
			return v.vmm.Snapshot(ctx, path)
		}
		return jailer.Checkpoint(ctx, v.vmm, path)
	})
}

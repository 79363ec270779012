package session

import (
	"context"
	"sync/atomic"

	"glovebox/daemon/egress"
	"glovebox/daemon/guest"
	"glovebox/daemon/machine"
	"glovebox/daemon/process"
	"glovebox/images"
	"glovebox/jailer"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// machines is what sessions need of a machine.Host, which documents each method.
type machines interface {
	VMM() (info jailer.Info, fallback string, err error)
	Plan(tenant string, spec *v1.SessionSpec) (machine.Shape, images.Image, error)
	Renew(machine.Shape) (machine.Shape, error)

	Start(context.Context, machine.Launch) (vm, error)
	Clone(ctx context.Context, shape machine.Shape, dir string, ready func(vm) error) error
	CheckMemory(machine.Shape, machine.SnapshotID) error
	Inherit(ctx context.Context, owner string) ([]vm, error)
	Vacate(dir string) error
	CopyDir(shape machine.Shape, from, to string) error
	RemoveDir(id, imageDigest string) error
	HoldImage(id, imageDigest string) error
	ReleaseImages(id string) error
	Type() (string, error)

	Claim(machine.Shape) vm
	Unclaim(machine.Shape, vm)
	KeepWarm(shape machine.Shape, isDefault bool)
	Unpool(chosen func(machine.Shape) bool)
	Pooled() int

	Housekeep(context.Context) error
	Close()
}

// vm is what a session needs of a machine.VM, which documents each method.
type vm interface {
	ID() string
	Dir() string
	Client() *guest.Client
	Context() context.Context
	Cause() string
	Usage() machine.Usage

	OpenGateway(egress.Session) error
	SyncGateway() error
	KillGateway() error
	CloseGateway()
	Prepare(context.Context, *guestv1.PrepareRequest) error
	NeedsPrepare() bool

	Stop(context.Context, machine.StopReason) error
	Run(context.Context, machine.StopReason) error
	SnapshotSpace(dir string) uint64
	Snapshot(ctx context.Context, path string, durable bool) error

	Attach(ctx context.Context, stop machine.StopReason) error
	Detach()
	Destroy() error
	Discard()
}

// sessionVM is a VM with what its session keeps about it.
type sessionVM struct {
	vm
	// exits is nil until the VM is attached.
	exits *process.Exits
	// stalling is set while the VM is being stalled or let go on.
	stalling atomic.Bool
}

func (v *sessionVM) isDead() bool { return v.Context().Err() != nil }

// realMachines gives a machine.Host's VMs the interface's type.
type realMachines struct{ *machine.Host }

func (m realMachines) Start(ctx context.Context, l machine.Launch) (vm, error) {
	v, err := m.Host.Start(ctx, l)
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (m realMachines) Clone(ctx context.Context, shape machine.Shape, dir string, ready func(vm) error) error {
	return m.Host.Clone(ctx, shape, dir, func(v *machine.VM) error { return ready(v) })
}

func (m realMachines) Inherit(ctx context.Context, owner string) (vms []vm, err error) {
	found, err := m.Host.Inherit(ctx, owner)
	for _, v := range found {
		vms = append(vms, v)
	}
	return vms, err
}

func (m realMachines) Claim(shape machine.Shape) vm {
	if v := m.Host.Claim(shape); v != nil {
		return v
	}
	return nil
}

func (m realMachines) Unclaim(shape machine.Shape, v vm) { m.Host.Unclaim(shape, v.(*machine.VM)) }

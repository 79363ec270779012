package jailer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/jailer/firecracker"
	"glovebox/jailer/internal/host"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/install"
	"glovebox/jailer/internal/jail"
	"glovebox/jailer/qemu"
	"glovebox/jailer/snapshot"
)

// machineVersion is part of every Key. Raise it when a change to the devices or
// to the names in a jail stops older snapshots from loading.
const machineVersion = 1

type vmm struct {
	info      Info
	host      Host
	newDriver func(*jail.VM) driver
}

// Open returns the VMM that firecracker.Install or qemu.Install put in dir.
func Open(dir string, where Host) (VMM, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	in, err := install.Read(dir)
	if err != nil {
		return nil, err
	}
	if where.Logger == nil {
		where.Logger = hclog.NewNullLogger()
	}
	m := &vmm{host: where, info: Info{
		Name: in.Name, Version: in.Version, Dir: dir, Verified: in.Verified,
		Key: hostfile.Hash(machineVersion, in.Digest, host.CPU().Identity(), host.KernelRelease()),
	}}
	switch in.Name {
	case Firecracker:
		m.newDriver = func(v *jail.VM) driver { return firecracker.New(v, dir) }
	case QEMU:
		m.newDriver = func(v *jail.VM) driver { return qemu.New(v, dir, in.Binary) }
		m.info.Emulated, m.info.Serial = true, true
	default:
		return nil, fmt.Errorf("%s holds the unknown VMM %q: upgrade Glovebox", dir, in.Name)
	}
	return m, nil
}

func (m *vmm) Info() Info { return m.info }

func (m *vmm) Start(ctx context.Context, spec Spec) (VM, error) { return m.start(ctx, spec, false) }

// StartBare restores spec.Snapshot with no jail, cgroup or checksum. It is the
// floor that benchmarks compare Start with, and confines nothing: never give it
// a command that you would not run on the host.
//
// A snapshot needs its TAP, so spec.NetNS is still required. Make it, and
// spec.Disk, before the clock starts; one VM after another can use the same
// namespace. spec.UID is ignored. The VM ends with Close or with this process.
func StartBare(ctx context.Context, v VMM, spec Spec) (VM, error) {
	m, ok := v.(*vmm)
	if !ok || spec.Snapshot == "" {
		return nil, errors.New("a bare VM needs a VMM from Open and a snapshot")
	}
	spec.UID, spec.Throwaway = jail.FirstUID, false
	return m.start(ctx, spec, true)
}

// CheckSnapshot returns the error that Start would have for the files of
// spec.Snapshot. It reads a memory file only if that was copied or has changed.
func CheckSnapshot(v VMM, spec Spec) error {
	_, err := snapshot.Open(spec.Snapshot, spec.Machine(v.Info().Key), true)
	return err
}

func (m *vmm) start(ctx context.Context, spec Spec, bare bool) (_ VM, err error) {
	began := time.Now()
	defer func() {
		if err != nil {
			err = fmt.Errorf("start %s VM %s: %w", m.info.Name, spec.ID, err)
		}
	}()
	if err := errors.Join(ctx.Err(), spec.Check()); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("jailing a VM needs root: run the command with sudo")
	}
	v, err := m.newVM(spec)
	if err != nil {
		return nil, err
	}
	v.Bare = bare
	if spec.Snapshot != "" {
		if v.Source, err = snapshot.Open(spec.Snapshot, spec.Machine(m.info.Key), !bare); err != nil {
			return nil, err
		}
	}
	// A failure here must not reach the undo below: the jail may be a live VM's.
	if err := v.Dir.Create(); err != nil {
		return nil, err
	}
	if spec.Throwaway {
		err = watchdog.add(v.Dir, spec)
	}
	if err == nil {
		err = v.driver.Start(ctx)
	}
	if err != nil {
		err = v.WithExitCause(ctx, err)
		undo := Destroy(context.WithoutCancel(ctx), m.host, spec)
		return nil, errors.Join(err, undo, v.Close())
	}
	m.host.Logger.Debug("VM started", "vm", spec.ID, "pid", v.PID(), "restored", v.Source != nil, "took", time.Since(began))
	return v, nil
}

func (m *vmm) newVM(spec Spec) (*vm, error) {
	v, err := jail.New(m.host, spec)
	if err != nil {
		return nil, err
	}
	return &vm{VM: v, driver: m.newDriver(v), key: m.info.Key, controlLock: make(chan struct{}, 1)}, nil
}

func (m *vmm) Attach(ctx context.Context, spec Spec) (VM, error) {
	v, err := m.newVM(spec)
	if err == nil {
		err = v.driver.Attach(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("attach to VM %s: %w", spec.ID, err)
	}
	return v, nil
}

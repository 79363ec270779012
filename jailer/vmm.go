package jailer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/hashicorp/go-hclog"
)

// machineVersion is part of every Key. Raise it when a change to the devices or
// to the names in a jail stops older snapshots from loading.
const machineVersion = 1

// driver is what differs between Firecracker and QEMU.
type driver interface {
	// memoryLimit is the most that the VMM and its guest may be charged.
	memoryLimit(v *vm) int64
	// start fills the jail, launches the VMM and sets the guest running.
	start(ctx context.Context, v *vm) error
	attach(v *vm)
	dial(ctx context.Context, v *vm) (net.Conn, error)
	pause(ctx context.Context, v *vm) error
	resume(ctx context.Context, v *vm) error
	snapshot(ctx context.Context, v *vm, w *snapshotWriter) error
	snapshotSpace(v *vm) (scratch, stored int64)
	// failedWrite matches what the console says when the host fails a write to the disk.
	failedWrite() *regexp.Regexp
}

type vmm struct {
	info   Info
	host   Host
	driver driver
}

// Open returns the VMM that InstallFirecracker or InstallQEMU put in dir.
func Open(dir string, host Host) (VMM, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	in, err := readInstallation(dir)
	if err != nil {
		return nil, err
	}
	if host.Logger == nil {
		host.Logger = hclog.NewNullLogger()
	}
	m := &vmm{host: host, info: Info{
		Name: in.Name, Version: in.Version, Dir: dir, Verified: in.Verified,
		Key: hashOf(machineVersion, in.Digest, hostCPU().identity(), kernelRelease()),
	}}
	switch in.Name {
	case Firecracker:
		m.driver = firecracker{dir: dir}
	case QEMU:
		m.driver = qemu{dir: dir, binary: in.Binary}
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
	spec.UID, spec.Throwaway = firstUID, false
	return m.start(ctx, spec, true)
}

func (m *vmm) start(ctx context.Context, spec Spec, bare bool) (_ VM, err error) {
	began := time.Now()
	defer func() {
		if err != nil {
			err = fmt.Errorf("start %s VM %s: %w", m.info.Name, spec.ID, err)
		}
	}()
	if err := errors.Join(ctx.Err(), spec.check()); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("jailing a VM needs root: run the command with sudo")
	}
	v, err := m.newVM(spec)
	if err != nil {
		return nil, err
	}
	v.bare = bare
	if spec.Snapshot != "" {
		if v.source, err = openSnapshot(spec, m.info.Key, !bare); err != nil {
			return nil, err
		}
	}
	// A failure here must not reach the undo below: the jail may be a live VM's.
	if err := v.jail.create(); err != nil {
		return nil, err
	}
	if err := v.launch(ctx); err != nil {
		err = v.explain(ctx, err)
		undo := Destroy(context.WithoutCancel(ctx), m.host, spec)
		return nil, errors.Join(err, undo, v.Close())
	}
	v.noteBoot()
	m.host.Logger.Debug("VM started", "vm", spec.ID, "pid", v.PID(), "restored", v.source != nil, "took", time.Since(began))
	return v, nil
}

// launch orders a start so that each resource is on record before it exists.
func (v *vm) launch(ctx context.Context) (err error) {
	if v.spec.Throwaway {
		if err := watchdog.add(v.jail, v.spec); err != nil {
			return err
		}
	}
	if !v.bare {
		if v.cgroup, err = planCgroup(v.vmm.host.CgroupParent, fmt.Sprintf("%s-%d", v.spec.ID, v.spec.UID)); err != nil {
			return err
		}
		v.memoryLimit = v.vmm.driver.memoryLimit(v)
		if err := v.jail.writeRecord(record{Cgroup: v.cgroup, MemoryLimit: v.memoryLimit}); err != nil {
			return err
		}
		if err := claimUID(v.spec.UID, v.spec.ID); err != nil {
			return err
		}
		if err := v.cgroup.create(v.memoryLimit, v.spec.VCPUs); err != nil {
			return err
		}
	}
	if v.console, err = createConsole(v.jail.path(consoleName), v.scanConsole); err != nil {
		return err
	}
	return v.vmm.driver.start(ctx, v)
}

func (m *vmm) Attach(ctx context.Context, spec Spec) (_ VM, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("attach to VM %s: %w", spec.ID, err)
		}
	}()
	v, err := m.newVM(spec)
	if err != nil {
		return nil, err
	}
	rec, err := v.jail.readRecord()
	if err != nil {
		return nil, err
	}
	v.cgroup, v.memoryLimit = rec.Cgroup, rec.MemoryLimit
	p, err := v.cgroup.findVMM()
	if errors.Is(err, ErrNotRunning) && v.cgroup.oomKilled() {
		return nil, ExitError{causeOOM}
	} else if err != nil {
		return nil, err
	}
	if v.console, err = openConsole(v.jail.path(consoleName), v.scanConsole); err != nil {
		p.close()
		return nil, err
	}
	v.console.flush()
	if v.watch(p); v.writeFailed.Err() != nil {
		return nil, v.explain(ctx, linkError{errors.New(causeWriteFailed)})
	}
	v.noteBoot()
	m.driver.attach(v)
	return v, nil
}

func (m *vmm) Destroy(ctx context.Context, spec Spec) error { return Destroy(ctx, m.host, spec) }

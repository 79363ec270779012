package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/jailer"
	"glovebox/network/netns"
)

// undoTimeout bounds the wait for a killed VMM to go.
const undoTimeout = time.Minute

// Launch says how to start a VM on a disk that exists.
type Launch struct {
	Shape Shape
	// Dir is the id of the directory with the disk.
	Dir string
	// Snapshot is the memory to restore. Without one the VM boots, and Shape must come from Plan or Renew.
	Snapshot SnapshotID
	// Stopped leaves a restored VM's CPUs stopped ForStart.
	Stopped bool

	// diskFrom, when set, is first copied to a new Dir as its disk.
	diskFrom string
	// template is restored in place of Snapshot.
	template templateID
	// forTemplate marks the boot that becomes a template.
	forTemplate bool
}

// Start starts a VM, and returns before its agent has answered. A failure leaves
// nothing. Memory that cannot be loaded is fault.Damaged.
func (h *Host) Start(ctx context.Context, l Launch) (_ *VM, err error) {
	// A disk must never have two VMs.
	if err := h.Vacate(l.Dir); err != nil {
		return nil, err
	}
	vmm, err := h.vmmFor(l.Shape, l.Snapshot)
	if err != nil {
		return nil, err
	}
	uid, releaseUID, err := jailer.AllocateUID()
	if err != nil {
		return nil, err
	}
	v := &VM{host: h, record: h.newRecord(l, uid), releaseUID: sync.OnceFunc(releaseUID)}
	defer func() {
		if err != nil {
			v.Discard()
		}
	}()
	if err := h.cfg.Steps.Do("record the VM", func() error { return h.insert(ctx, v.record) }); err != nil {
		return nil, err
	}
	if err := h.cfg.Steps.Do("make the VM's disk and network", func() error { return v.makeDiskAndNetwork(ctx, l) }); err != nil {
		return nil, err
	}
	spec := h.spec(v.record)
	spec.Kernel, spec.Initramfs, spec.NetNS, spec.Paused = l.Shape.boot.Kernel, l.Shape.boot.Initramfs, v.namespace.Path(), l.Stopped
	if spec.Snapshot == "" {
		if spec.KernelArgs, err = h.kernelArgs(l.Shape); err != nil {
			return nil, err
		}
	}
	err = h.cfg.Steps.Do("start the VMM", func() (err error) {
		v.vmm, err = vmm.Start(ctx, spec)
		return err
	})
	if err != nil {
		return nil, snapshotFault(err)
	}
	if !l.forTemplate {
		// The speed benchmark reads this.
		h.cfg.Logger.Debug("started a VM", "pid", v.vmm.PID(), "vmm_dir", vmm.Info().Dir, "spec", spec, "template_disk", l.diskFrom)
	}
	if l.Stopped {
		v.stops = ForStart
	}
	v.connect(vmm.Info())
	return v, nil
}

// CheckMemory returns the error that Start would have for a snapshot's files, and starts nothing.
func (h *Host) CheckMemory(shape Shape, id SnapshotID) error {
	vmm, err := h.vmmFor(shape, id)
	if err != nil {
		return err
	}
	return snapshotFault(jailer.CheckSnapshot(vmm, h.spec(h.newRecord(Launch{Shape: shape, Snapshot: id}, 0))))
}

// vmmFor opens the shape's VMM. Without that copy, or its guest kernel's modules, the memory to restore is lost.
func (h *Host) vmmFor(shape Shape, restored SnapshotID) (jailer.VMM, error) {
	vmm, err := h.vmms.open(shape.VMM)
	if err == nil && shape.Modules != "" {
		_, err = os.Stat(h.cfg.Images.ModulesPath(shape.Modules))
	}
	if errors.Is(err, fs.ErrNotExist) && restored != (SnapshotID{}) {
		return nil, snapshotFault(fmt.Errorf("%w: %w", jailer.ErrForeignSnapshot, err))
	}
	return vmm, err
}

func (h *Host) newRecord(l Launch, uid int) record {
	return record{
		Version: recordVersion, Dir: l.Dir, VMM: l.Shape.VMM, ImageDigest: l.Shape.ImageDigest, Modules: l.Shape.Modules,
		Started: time.Now(), Template: l.template, Snapshot: l.Snapshot,
		Spec: jailer.Spec{
			ID: NewID(), UID: uid, VCPUs: int(l.Shape.VCPUs), MemoryBytes: int64(l.Shape.MemoryBytes),
			DiskBytesPerSecond: h.cfg.DiskBytesPerSecond, DiskOpsPerSecond: h.cfg.DiskOpsPerSecond,
			Template: l.forTemplate, Throwaway: h.cfg.Throwaway,
		},
	}
}

func (v *VM) makeDiskAndNetwork(ctx context.Context, l Launch) (err error) {
	var diskErr error
	var disk sync.WaitGroup
	if l.diskFrom != "" {
		disk.Go(func() { diskErr = v.host.makeDir(l.Shape, l.Dir, l.diskFrom) })
	}
	v.namespace, err = netns.Create(ctx, v.ID(), v.record.Spec.UID)
	disk.Wait()
	return cmp.Or(diskErr, err)
}

func snapshotFault(err error) error {
	if !errors.Is(err, jailer.ErrBadSnapshot) {
		return err
	}
	return fault.Damaged.Wrap(err, "%s: `glovebox session resume --cold` boots the disk, with its files", WhyUnloadable(err))
}

// WhyUnloadable words a start's fault.Damaged for the session's reason.
func WhyUnloadable(err error) string {
	if errors.Is(err, jailer.ErrForeignSnapshot) {
		return "its stored memory was made with another VMM, CPU or host kernel"
	}
	return "its stored memory is damaged"
}

// GoneError says that an inherited VM is known to be dead.
type GoneError struct {
	// Cause is empty when that is not known.
	Cause string
}

func (GoneError) Error() string { return "the VM is gone" }

// Attach takes over an inherited VM, which its last engine may have left running
// or stopped. Its CPUs then run, unless there is a reason to stop. Any failure
// but a GoneError may be the host's, and pass.
func (v *VM) Attach(ctx context.Context, stop StopReason) error {
	spec := v.host.spec(v.record)
	err := v.attach(ctx, spec, stop)
	if err == nil {
		return nil
	}
	v.dropHandles()
	if exit, ok := errors.AsType[jailer.ExitError](err); ok {
		return GoneError{exit.Cause}
	} else if jailer.IsGone(v.host.jails, spec) {
		return GoneError{}
	}
	return err
}

func (v *VM) attach(ctx context.Context, spec jailer.Spec, stop StopReason) error {
	vmm, err := v.host.vmms.open(v.record.VMM)
	if err != nil {
		return err
	}
	if v.vmm, err = vmm.Attach(ctx, spec); err != nil {
		return err
	}
	v.connect(vmm.Info())
	if v.namespace, err = netns.Open(v.vmm.NetNSPath()); err != nil {
		return err
	}
	if v.stops = 0; stop != 0 {
		return v.Stop(ctx, stop)
	}
	return v.Run(ctx, 0)
}

// Detach drops this process's handles, and leaves the VM and its gateway running.
func (v *VM) Detach() {
	v.dropHandles()
	v.releaseUID()
}

// Destroy removes the VM, and its directory unless that is a session's. It can
// be repeated, and after a failure Housekeep does so.
func (v *VM) Destroy() error {
	defer v.releaseUID()
	v.CloseGateway()
	v.dropHandles()
	return v.host.undo(v.record, v.Usage().VMUsage)
}

// Discard is Destroy for a caller that has another error to report, or none to wait for.
func (v *VM) Discard() {
	if err := v.Destroy(); err != nil {
		v.host.cfg.Logger.Error("a VM was not removed", "vm", v.ID(), "error", err)
	}
}

// undo is the one way that a VM goes: after a failed start, at a normal end, and in recovery.
// last is zero unless this process has had the VM.
func (h *Host) undo(r record, last store.VMUsage) (err error) {
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.undone[r.Spec.ID] = r; err == nil {
			delete(h.undone, r.Spec.ID)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), undoTimeout)
	defer cancel()
	if err := h.cfg.Steps.Do("destroy the VM", func() error { return jailer.Destroy(ctx, h.jails, h.spec(r)) }); err != nil {
		return err
	}
	err = h.cfg.Steps.Do("remove an unclaimed disk", func() error {
		if claimed, err := h.cfg.Store.SessionIsOwned(ctx, r.Dir); err != nil || claimed {
			return err
		}
		return h.RemoveDir(r.Dir, r.ImageDigest)
	})
	if err != nil {
		return err
	}
	return h.cfg.Steps.Do("forget the VM", func() error {
		return h.cfg.Store.Write(ctx, func(tx *store.Tx) error { return errors.Join(tx.RecordUsage(last), tx.DeleteVM(r.Spec.ID)) })
	})
}

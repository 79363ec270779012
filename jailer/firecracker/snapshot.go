package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/host"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/jail"
	"glovebox/jailer/snapshot"
)

// A diff holds the pages that were written since the VM was restored or last
// saved. The jail has a base only while that is the memory of the same moment, so
// without one, a snapshot is full.
//
// Pages that the balloon freed are in no diff, and keep an older content. That is
// harmless: a guest that counts on the content of its free pages reports none.

// errInexact means that a diff's holes are not just the pages that were left out.
var errInexact = errors.New("the file system does not show exactly which pages were written")

// wantsDiffs reports whether a new VM should track its writes.
func (v *VM) wantsDiffs() bool { return !v.Host.FullSnapshots && !v.Bare && !v.Spec.Template }

func (v *VM) openBase() *snapshot.BaseFile {
	if !v.wantsDiffs() {
		return nil
	}
	return v.Base(snapshot.MemoryName).Open()
}

// SnapshotSpace is what Snapshot may write in the jail, and in the snapshot.
func (v *VM) SnapshotSpace() (scratch, stored int64) {
	base := v.openBase()
	if base == nil {
		return v.Spec.MemoryBytes, v.Spec.MemoryBytes
	}
	defer base.Close()
	changed := v.TouchedMemory()
	return changed, min(v.Spec.MemoryBytes, base.Allocated+changed)
}

// Snapshot saves a paused VM.
func (v *VM) Snapshot(ctx context.Context, w *snapshot.Writer) error {
	api := v.api()
	defer api.close()
	if paused, err := api.paused(ctx); err != nil {
		return err
	} else if !paused {
		return jail.ErrNotPaused
	}
	if err := awaitRestorableTSC(ctx, host.KernelRelease(), v.bootedBy); err != nil {
		return err
	}
	base := v.openBase()
	defer base.Close()
	// Whatever becomes of this snapshot, Firecracker may have forgotten the changes.
	if err := v.Base(snapshot.MemoryName).Drop(); err != nil {
		return err
	}
	tracks := base != nil
	if !tracks && v.wantsDiffs() {
		// The VM may be from a daemon that wanted none.
		var err error
		if tracks, err = api.tracksWrites(ctx); err != nil {
			return err
		}
	}
	err := v.save(ctx, api, w, base)
	if errors.Is(err, errInexact) {
		v.inexact = true
		v.Host.Logger.Warn("this VM's snapshots will be full ones", "vm", v.Spec.ID, "error", err)
		err = v.save(ctx, api, w, nil)
	}
	if err == nil && tracks && !v.inexact {
		v.KeepBase(&w.Snapshot, snapshot.MemoryName)
	}
	return err
}

// save takes a diff if there is a base. After errInexact, w is as it was.
func (v *VM) save(ctx context.Context, api *api, w *snapshot.Writer, base *snapshot.BaseFile) error {
	// The memory goes through page cache that is charged to the VM.
	v.unsettled = true
	if err := v.limitMemory(v.Spec.MemoryBytes); err != nil {
		return err
	}
	before, _ := v.BytesWritten() // without a count, no diff is exact
	err := api.save(ctx, base != nil)
	if errors.As(err, new(jail.LinkError)) {
		return err
	}
	defer v.settle()
	if err != nil {
		return err
	}
	after, _ := v.BytesWritten()

	// These are copied, not moved: Firecracker could have kept them open for writing.
	state, stateSize, err := openWritten(v.path(newStateName), 1, snapshot.MaxDeviceState)
	if err != nil {
		return err
	}
	defer state.Close()
	memory, size, err := openWritten(v.path(newMemoryName), v.Spec.MemoryBytes, v.Spec.MemoryBytes)
	if err != nil {
		return err
	}
	defer memory.Close()
	w.Memory = new(snapshot.File)
	if base == nil {
		*w.Memory, err = w.CopyFile(snapshot.MemoryName, memory, size)
	} else if err = checkDiff(memory, size, after-before-stateSize); err == nil {
		w.InUse = v.BlocksInUse()
		*w.Memory, err = w.ApplyDiff(snapshot.MemoryName, base, memory)
	}
	if err == nil {
		w.State, err = w.CopyFile(snapshot.StateName, state, stateSize)
	}
	return err
}

// checkDiff compares a diff's data with the bytes that the VMM wrote for it, among
// which are a reply and some lines of log. Only holes tell a page that was left
// out from a page of zeros, and a file system may fill them in, for large blocks
// or huge pages, or make them of zeros, to compress. Only one with large blocks
// can do both, which could cancel out.
func checkDiff(diff *os.File, size, written int64) error {
	var st unix.Stat_t
	data, err := snapshot.DataBytes(diff, size)
	if err := errors.Join(err, unix.Fstat(int(diff.Fd()), &st)); err != nil {
		return err
	}
	if st.Blksize > snapshot.PageSize || written < data || written >= data+snapshot.PageSize {
		return fmt.Errorf("%w: it has %d bytes in blocks of %d, after writes of %d", errInexact, data, st.Blksize, written)
	}
	return nil
}

// openWritten opens a file that the VMM made, if its size is within bounds.
func openWritten(path string, least, most int64) (_ *os.File, size int64, err error) {
	f, err := hostfile.OpenUntrusted(path, unix.O_NOFOLLOW)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && (info.Size() < least || info.Size() > most) {
		err = fmt.Errorf("the VMM wrote %d bytes to %s", info.Size(), filepath.Base(path))
	}
	if err != nil {
		f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

// settle removes the files of a snapshot, and then the room made for them.
func (v *VM) settle() {
	err := errors.Join(os.RemoveAll(v.path(newStateName)), os.RemoveAll(v.path(newMemoryName)), v.limitMemory(0))
	if v.unsettled = err != nil; v.unsettled {
		v.Host.Logger.Warn("cannot clean up after a snapshot", "vm", v.Spec.ID, "error", err)
	}
}

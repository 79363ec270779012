package qemu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/jail"
	"glovebox/jailer/snapshot"
)

func (v *VM) load(ctx context.Context, q *qmp) error {
	state, err := os.Open(v.Source.Path(snapshot.StateName))
	if err != nil {
		return err
	}
	defer state.Close()
	send := func(dst io.Writer) error {
		_, err := io.Copy(dst, state)
		return err
	}
	if v.Source.Pages != nil {
		pages, err := os.Open(v.Source.Path(snapshot.PagesName))
		if err != nil {
			return err
		}
		defer pages.Close()
		send = func(dst io.Writer) error { return joinDelta(dst, state, pages, v.Spec.MemoryBytes) }
	}
	ours, theirs, err := streamPair()
	if err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() {
		err := send(ours)
		ours.Close()
		sent <- err
	}()
	if err = q.migrate("migrate-incoming", theirs, v.Source.Mapped() && v.Source.Base == ""); err == nil {
		err = q.awaitMigration()
	}
	ours.Close()
	if sendErr := <-sent; err != nil && errors.Is(sendErr, unix.EIO) {
		return sendErr
	}
	if err == nil {
		return nil
	}
	// The guest has not run, so the console is QEMU's own.
	err = v.WithExitCause(ctx, err)
	if console := v.Console(); bytes.Contains(console, []byte("load of migration failed")) && !bytes.Contains(console, []byte("Cannot allocate memory")) && ctx.Err() == nil {
		return v.Source.Bad("%s", jail.LastLines(console))
	}
	return err
}

// streamPair carries a migration, so that QEMU never holds a snapshot's file.
func streamPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create a socket pair: %w", err)
	}
	return os.NewFile(uintptr(fds[0]), "migration"), os.NewFile(uintptr(fds[1]), "migration"), nil
}

// SnapshotSpace is what Snapshot may write in the jail, and in the snapshot.
func (v *VM) SnapshotSpace() (scratch, stored int64) {
	template := v.Base(snapshot.MemoryName).Open()
	defer template.Close()
	if v.ram.sealed() && template == nil {
		// The template's pages are copied beside the VM's own.
		return 0, v.TouchedMemory() + v.Spec.MemoryBytes
	}
	return 0, v.TouchedMemory()
}

// Snapshot saves a paused VM.
func (v *VM) Snapshot(ctx context.Context, w *snapshot.Writer) error {
	return v.withMonitor(ctx, func(q *qmp) error {
		switch state, err := v.settle(ctx, q); {
		case err != nil:
			return err
		case state == "running":
			return jail.ErrNotPaused
		case state == "postmigrate":
			// QEMU saves a machine again only after it has run.
			if err := errors.Join(q.run("cont", nil), q.run("stop", nil)); err != nil {
				return err
			}
		}
		var err error
		if w.Balloon, err = q.hasDevice(balloonID); err != nil {
			return err
		}
		v.unsettled = true
		if err := v.save(ctx, q, w); err != nil {
			return err
		}
		v.unsettled = false
		return v.saveMemory(w)
	})
}

// saveMemory saves the file behind the guest's memory, which for a clone never changes.
func (v *VM) saveMemory(w *snapshot.Writer) error {
	if v.ram == nil {
		return nil
	}
	w.Base = v.ram.template
	if template := v.Base(snapshot.MemoryName).Open(); template != nil {
		defer template.Close()
		if memory, err := w.LinkBase(snapshot.MemoryName, template); err == nil {
			w.Memory = &memory
			return nil
		}
	}
	if v.ram.sealed() && w.Transient {
		return nil
	}
	memory, err := w.CopyFile(snapshot.MemoryName, v.ram.File, v.Spec.MemoryBytes)
	if w.Memory = &memory; err == nil && v.ram.sealed() {
		v.KeepBase(&w.Snapshot, snapshot.MemoryName)
	}
	return err
}

func (v *VM) save(ctx context.Context, q *qmp, w *snapshot.Writer) error {
	if err := q.run("migrate-set-parameters", qmpArgs{"max-bandwidth": int64(1) << 40}); err != nil {
		return err
	}
	ours, theirs, err := streamPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	// QEMU holds its global lock while it writes, so reading cannot wait for a reply.
	saved := make(chan error, 1)
	go func() {
		err := v.saveState(w, ours)
		ours.Close()
		saved <- err
	}()
	if err := q.migrate("migrate", theirs, v.ram != nil && !v.ram.sealed()); err != nil {
		ours.Close()
		<-saved
		return err
	}
	err = q.awaitMigration()
	if saveErr := <-saved; saveErr != nil {
		return saveErr
	}
	return err
}

func (v *VM) saveState(w *snapshot.Writer, stream io.Reader) (err error) {
	limit := v.Spec.MemoryBytes + v.Spec.MemoryBytes/64 + snapshot.MaxDeviceState
	var base io.ReaderAt
	if v.ram.sealed() {
		base = v.ram
	} else if v.ram != nil {
		w.State, err = w.CopyStream(snapshot.StateName, stream, limit)
		return err
	}
	save := func(put func(offset int64, page []byte) error) (err error) {
		w.State, err = w.FromStream(snapshot.StateName, stream, limit, func(dst io.Writer, src io.Reader) error {
			return copyDelta(dst, src, base, v.Spec.MemoryBytes, put)
		})
		return err
	}
	if w.Transient {
		return save(nil)
	}
	// Pages are compared by content, so any earlier file will do.
	last := v.Base(snapshot.PagesName).Open()
	defer last.Close()
	pages, err := w.FromPages(snapshot.PagesName, v.Spec.MemoryBytes, last, save)
	if w.Pages = &pages; err == nil {
		v.KeepBase(&w.Snapshot, snapshot.PagesName)
	}
	return err
}

package jailer

import (
	"context"
	"errors"
	"fmt"
	"net"

	"glovebox/jailer/internal/jail"
	"glovebox/jailer/snapshot"
)

// driver is what differs between Firecracker and QEMU, for one VM. Only Dial and
// SnapshotSpace are called concurrently.
type driver interface {
	// Start fills the jail, launches the VMM and sets the guest running.
	Start(ctx context.Context) error
	Attach(ctx context.Context) error
	Dial(ctx context.Context) (net.Conn, error)
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	Snapshot(ctx context.Context, w *snapshot.Writer) error
	SnapshotSpace() (scratch, stored int64)
}

type vm struct {
	*jail.VM
	driver driver
	key    string
	// controlLock is held across Pause, Resume and Snapshot.
	controlLock chan struct{}
}

func (v *vm) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := v.driver.Dial(ctx)
	if err == nil {
		return conn, nil
	}
	if cause := v.Cause(); cause != "" {
		err = ExitError{Cause: cause}
	}
	return nil, fmt.Errorf("connect to VM %s: %w", v.Spec.ID, err)
}

func (v *vm) Pause(ctx context.Context) error  { return v.control(ctx, "pause", v.driver.Pause) }
func (v *vm) Resume(ctx context.Context) error { return v.control(ctx, "resume", v.driver.Resume) }

func (v *vm) Snapshot(ctx context.Context, dir string) error { return v.snapshot(ctx, dir, false) }

func (v *vm) SnapshotSpace() (scratch, stored int64) { return v.driver.SnapshotSpace() }

// Checkpoint is VM.Snapshot for a snapshot that is restored only by this process
// and while the VM lives, as a fork's is. It does not wait for the disk.
func Checkpoint(ctx context.Context, machine VM, dir string) error {
	v, ok := machine.(*vm)
	if !ok {
		return errors.New("a checkpoint needs a VM from Start or Attach")
	}
	return v.snapshot(ctx, dir, true)
}

func (v *vm) snapshot(ctx context.Context, dir string, transient bool) error {
	return v.control(ctx, "snapshot", func(ctx context.Context) error {
		// Memory that has seen a write fail would bring the failure back.
		if err := v.CheckWrites(); err != nil {
			return err
		}
		w, err := snapshot.NewWriter(dir, v.Spec.Machine(v.key))
		if err != nil {
			return err
		}
		w.Transient, w.Bare = transient, transient && v.Bare
		if err = v.driver.Snapshot(ctx, w); err == nil {
			err = w.Commit()
		}
		if err != nil {
			w.Discard()
		}
		return err
	})
}

func (v *vm) control(ctx context.Context, op string, f func(context.Context) error) error {
	select {
	case v.controlLock <- struct{}{}:
		defer func() { <-v.controlLock }()
	case <-ctx.Done():
		return fmt.Errorf("%s VM %s: %w", op, v.Spec.ID, ctx.Err())
	}
	ctx, cancel := context.WithTimeout(ctx, v.SnapshotTimeout())
	defer cancel()
	if err := f(ctx); err != nil {
		return fmt.Errorf("%s VM %s: %w", op, v.Spec.ID, v.WithExitCause(ctx, err))
	}
	return nil
}

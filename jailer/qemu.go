package jailer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

// QEMU inherits these sockets. Their names are outside its root.
const (
	monitorSocket = "monitor.sock"
	serialSocket  = "serial.sock"
)

// qemuOverhead covers QEMU itself, its translated code and some page cache for the drives.
const qemuOverhead = 320 * mib

type qemu struct{ dir, binary string }

func (qemu) memoryLimit(v *vm) int64 {
	limit := v.spec.MemoryBytes + v.spec.MemoryBytes/32 + qemuOverhead
	if v.source.mapped() {
		// The first clone to touch a hole in the shared copy is charged for filling
		// it, as well as for its own page.
		limit += v.spec.MemoryBytes
	}
	return limit
}

// QEMU prints nothing of a failed write, so this is the guest kernel's report.
var qemuFailedWrite = regexp.MustCompile(`error, dev vdb, sector \d+ op 0x1:`)

func (qemu) failedWrite() *regexp.Regexp { return qemuFailedWrite }

func (qemu) snapshotSpace(v *vm) (scratch, stored int64) {
	if v.ram.sealed() {
		// The template's pages are stored beside the VM's own.
		return 0, 2 * v.spec.MemoryBytes
	}
	return 0, v.spec.MemoryBytes
}

func (d qemu) start(ctx context.Context, v *vm) error {
	ctx, cancel := context.WithTimeout(ctx, v.snapshotTimeout())
	defer cancel()
	if err := d.launch(v); err != nil {
		return err
	}
	return d.converse(ctx, v, func(q *qmp) error {
		if v.source != nil {
			if err := d.load(ctx, v, q); err != nil || v.spec.Paused {
				return err
			}
		}
		return q.run("cont", nil)
	})
}

func (qemu) converse(ctx context.Context, v *vm, f func(*qmp) error) error {
	q, err := dialQMP(ctx, v.jail.path(monitorSocket))
	if err != nil {
		return err
	}
	defer q.close()
	return f(q)
}

func (qemu) load(ctx context.Context, v *vm, q *qmp) error {
	state, err := os.Open(v.source.path(stateName))
	if err != nil {
		return err
	}
	defer state.Close()
	ours, theirs, err := streamPair()
	if err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(ours, state)
		ours.Close()
		sent <- err
	}()
	if err = q.migrate("migrate-incoming", theirs, v.source.mapped() && v.source.Base == ""); err == nil {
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
	err = v.explain(ctx, err)
	if console := v.console.tail(); bytes.Contains(console, []byte("load of migration failed")) && !bytes.Contains(console, []byte("Cannot allocate memory")) && ctx.Err() == nil {
		return v.source.bad("%s", lastLines(console))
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

func (qemu) attach(v *vm) {
	v.unsettled = true
	if release, ok := adoptMemory(v.PID(), qemuMemoryFD, func(m *memoryFile) { v.ram = m }); ok {
		v.onRelease(release)
	}
}

func (qemu) dial(ctx context.Context, v *vm) (net.Conn, error) {
	conn, err := dialSocket(ctx, v.jail.path(serialSocket))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (d qemu) pause(ctx context.Context, v *vm) error {
	return d.converse(ctx, v, func(q *qmp) error { return q.run("stop", nil) })
}

func (d qemu) resume(ctx context.Context, v *vm) error {
	return d.converse(ctx, v, func(q *qmp) error {
		// What the console said while no process read it is lost.
		if v.unsettled {
			if failed, err := q.failedWrites("disk"); err != nil {
				return err
			} else if failed {
				v.markWriteFailed()
				return linkError{errors.New(causeWriteFailed)}
			}
		}
		if _, err := d.settle(ctx, v, q); err != nil {
			return err
		}
		return q.run("cont", nil)
	})
}

// settle ends what remains of a migration, and returns the state of the machine.
func (qemu) settle(ctx context.Context, v *vm, q *qmp) (state string, err error) {
	err = await(ctx, func() (bool, error) {
		if v.unsettled {
			migration, err := q.query("query-migrate")
			if err != nil {
				return false, err
			}
			if migration.Status != "" && !migrationOver(migration.Status) {
				return false, q.run("migrate_cancel", nil)
			}
			v.unsettled = false
		}
		// QEMU reports a migration as over just before it leaves this state.
		machine, err := q.query("query-status")
		state = machine.Status
		return state != "finish-migrate", err
	})
	return state, err
}

func (d qemu) snapshot(ctx context.Context, v *vm, w *snapshotWriter) error {
	return d.converse(ctx, v, func(q *qmp) error {
		switch state, err := d.settle(ctx, v, q); {
		case err != nil:
			return err
		case state == "running":
			return errNotPaused
		case state == "postmigrate":
			// QEMU saves a machine again only after it has run.
			if err := errors.Join(q.run("cont", nil), q.run("stop", nil)); err != nil {
				return err
			}
		}
		v.unsettled = true
		if err := d.save(ctx, v, q, w); err != nil {
			return err
		}
		v.unsettled = false
		if v.ram.sealed() {
			w.Base = v.ram.template
		}
		if v.ram == nil || v.ram.sealed() && w.transient {
			return nil
		}
		memory, err := w.copyFile(memoryName, v.ram.File, v.spec.MemoryBytes)
		w.Memory = &memory
		return err
	})
}

func (d qemu) save(ctx context.Context, v *vm, q *qmp, w *snapshotWriter) error {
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
		err := d.saveState(v, w, ours)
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

func (qemu) saveState(v *vm, w *snapshotWriter, stream io.Reader) (err error) {
	limit := v.spec.MemoryBytes + v.spec.MemoryBytes/64 + maxDeviceState
	var base io.ReaderAt
	if v.ram.sealed() {
		base = v.ram
	} else if v.ram != nil {
		w.State, err = w.copyStream(stateName, stream, limit)
		return err
	}
	w.State, err = w.fromStream(stateName, stream, limit, func(dst io.Writer, src io.Reader) error {
		return copyDelta(dst, src, base, v.spec.MemoryBytes)
	})
	return err
}

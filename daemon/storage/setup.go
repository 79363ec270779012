package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/daemon/store"
	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
	"glovebox/internal/tool"
	"glovebox/internal/units"
)

const (
	// minBytes holds XFS's log, a copy of the base image and a small session.
	minBytes = 1 << 30
	// spareBytes stay free outside the storage, for the store and the templates.
	spareBytes = 1 << 30
)

// Setup gives the state directory a storage of this size and moves the sessions into
// it, or grows the one that it has. It does nothing where there are reflinks without
// one. Wherever it is stopped, the sessions are whole on one side or the other.
func Setup(ctx context.Context, stateDir string, bytes uint64, progress io.Writer) error {
	if bytes < minBytes {
		return fmt.Errorf("%s is too small for the storage: give at least %s", units.Size(bytes).Exact(), units.Bytes(minBytes))
	}
	if os.Geteuid() != 0 {
		return errors.New("making the storage needs root: run this with sudo")
	}
	bytes -= bytes % sectorSize
	release, err := Open(ctx, stateDir)
	if err != nil {
		return err
	}
	defer release()
	switch status, err := Describe(stateDir); {
	case err != nil:
		return err
	case status.File != "":
		return layout(stateDir).grow(ctx, bytes, progress)
	case status.Reflinks:
		fmt.Fprintf(progress, "%s has reflinks already, and needs no storage file\n", stateDir)
		return nil
	}
	release()
	return layout(stateDir).create(ctx, bytes, progress)
}

func (l layout) create(ctx context.Context, bytes uint64, progress io.Writer) error {
	if err := tool.Need("mkfs.xfs"); err != nil {
		return err
	}
	use, err := l.lockUnused()
	if err != nil {
		return err
	}
	defer use.Release()
	// Another setup may have run since this one looked, and been killed.
	if err := l.open(ctx); err != nil {
		return err
	} else if l.inUse() {
		return l.grow(ctx, bytes, progress)
	}
	if err := os.MkdirAll(l.path(sessionsName), 0o700); err != nil {
		return err
	}
	if _, err := os.Readlink(l.path(sessionsName)); err == nil {
		return fmt.Errorf("%s is a link to somewhere else: move that directory into its place first", l.path(sessionsName))
	}
	if err = l.makeFileSystem(ctx, bytes); err == nil {
		err = l.moveSessions(ctx, progress)
	}
	return errors.Join(err, l.open(context.WithoutCancel(ctx)))
}

// lockUnused fails while anything may have a session's files open.
func (l layout) lockUnused() (*filelock.Lock, error) {
	const fix = "pause the sessions with `sudo glovebox drain --hold`, stop the daemon, let any `run` or `agent` end, and run this again"
	inUse := fmt.Errorf("the sessions cannot move while a daemon or another command uses %s: %s", l, fix)
	// An engine of a release without storage holds only its own lock.
	owners, _ := os.ReadDir(l.path("owners")) // a new state directory has none
	for _, owner := range owners {
		if lock, err := filelock.Try(l.path("owners", owner.Name()), filelock.Existing); errors.Is(err, filelock.ErrHeld) {
			return nil, inUse
		} else if err == nil {
			lock.Release()
		}
	}
	use, err := filelock.Try(l.useLock(), filelock.Exclusive)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, inUse
	} else if err != nil {
		return nil, err
	}
	jails, _ := os.ReadDir(l.path(jailsName)) // a new state directory has none
	for _, jail := range jails {
		// The jailer's cache starts with a dot.
		if jail.Name()[0] != '.' {
			use.Release()
			return nil, fmt.Errorf("the sessions cannot move while a VM is running, or has not been cleared away: start the daemon, %s", fix)
		}
	}
	return use, nil
}

func (l layout) makeFileSystem(ctx context.Context, bytes uint64) error {
	if err := os.WriteFile(l.newFile(), nil, 0o600); err != nil {
		return err
	}
	if err := preallocate(l.newFile(), bytes); err != nil {
		return err
	}
	// Without -K, mkfs discards the file's blocks.
	if err := tool.New(ctx, "mkfs.xfs", "-q", "-K", "-m", "reflink=1", "-s", fmt.Sprint("size=", sectorSize), "-L", "glovebox", l.newFile()).Run(); err != nil {
		return err
	}
	// It may still have zeroed its log by punching a hole.
	if err := preallocate(l.newFile(), bytes); err != nil {
		return err
	}
	if err := mount(l.newFile(), l.mountPoint()); err != nil {
		return err
	}
	return errors.Join(os.Chmod(l.mountPoint(), 0o711), os.Mkdir(l.path(mountName, jailsName), 0o700), os.WriteFile(l.formatFile(), []byte(format), 0o400))
}

// moveSessions leaves the old directory at swap.
func (l layout) moveSessions(ctx context.Context, progress io.Writer) error {
	sessions := l.path(sessionsName)
	if entries, _ := os.ReadDir(sessions); len(entries) > 0 {
		fmt.Fprintf(progress, "moving %d sessions and snapshots into %s\n", len(entries), l.file())
	}
	// This keeps holes, hard links, and the times by which a disk is known to be unchanged.
	err := tool.New(ctx, "cp", "--archive", "--", sessions, l.mountPoint()).Run()
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("the sessions in %s do not fit, and stay where they are: give a larger size, or end some", sessions)
	} else if err != nil {
		return err
	}
	root, err := os.Open(l.mountPoint())
	if err != nil {
		return err
	}
	defer root.Close()
	if err := errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(root.Fd()))), atomicfile.Sync(l.newFile(), string(l)), ctx.Err()); err != nil {
		return err
	}
	if err := os.Symlink(filepath.Join(mountName, sessionsName), l.swap()); err != nil {
		return err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, l.swap(), unix.AT_FDCWD, sessions, unix.RENAME_EXCHANGE); err != nil {
		return fmt.Errorf("replace %s with a link: %w", sessions, err)
	}
	return nil
}

// grow works while VMs run. With the same size it mends a lost preallocation, and
// finishes a growth that was stopped.
func (l layout) grow(ctx context.Context, bytes uint64, progress io.Writer) error {
	lock, err := l.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	size, _, err := sizeOf(l.file())
	if err != nil {
		return err
	} else if bytes < size {
		return fmt.Errorf("%s has %s, and XFS cannot shrink: give that size or more", l.file(), units.Size(size).Exact())
	}
	if err := tool.Need("xfs_growfs"); err != nil {
		return err
	}
	if err := preallocate(l.file(), bytes); err != nil {
		return err
	}
	if err := resizeLoop(l.file()); err != nil {
		return err
	}
	if err := tool.New(ctx, "xfs_growfs", "-d", l.mountPoint()).Run(); err != nil {
		return err
	}
	if bytes > size {
		fmt.Fprintf(progress, "the storage grew from %s to %s; a daemon that is running takes that as its limits.disk once restarted\n", units.Bytes(size), units.Bytes(bytes))
	}
	return nil
}

// preallocate makes the file this long, and without holes. XFS shuts down at a write that its device refuses.
func preallocate(path string, bytes uint64) error {
	size, allocated, err := sizeOf(path)
	if err != nil || size == bytes && allocated >= bytes {
		return err
	}
	dir, more := filepath.Dir(path), bytes-min(allocated, bytes)
	if free, err := store.FreeBytes(dir); err != nil {
		return err
	} else if free < more+spareBytes {
		return fmt.Errorf("the storage needs %s of the disk and must leave %s for the store, but %s has %s free: free some space, or give a smaller size",
			units.Bytes(more), units.Bytes(spareBytes), dir, units.Bytes(free))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// The size changes last, so that a failure leaves the one that XFS knows.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(bytes)); err != nil {
		return errors.Join(fmt.Errorf("preallocate %s in %s: %w", units.Bytes(bytes), dir, err), file.Truncate(int64(size)))
	}
	return errors.Join(file.Truncate(int64(bytes)), file.Sync())
}

package contract

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/sparse"
	"glovebox/jailer"
)

func TestPauseAndFork(t *testing.T) {
	s := setUp(t)
	from := s.template(t)
	parent, sibling := s.start(t, s.spec(t, from)), s.start(t, s.spec(t, from))
	const random = "head -c 16 /dev/urandom | cksum"
	if parent.output(t, random) == sibling.output(t, random) {
		t.Error("two restores of one snapshot have the same entropy")
	}
	parent.expect(t, "echo parent >/run/origin; echo parent >/workspace/file; sync", "")
	sibling.expect(t, "cat /run/origin; [ ! -e /workspace/file ]", "template")

	if err := parent.Snapshot(bounded(t), filepath.Join(s.dir, "running")); err == nil {
		t.Error("a running VM was snapshotted")
	}
	parent.agent.Reset()
	check(t, parent.Pause(bounded(t)))
	// This snapshot is on another file system than the jails.
	fork := s.save(t, parent, filepath.Join(smallFileSystem(t, "512m"), "fork"))
	check(t, parent.Resume(bounded(t)))
	parent.resume(t)
	parent.expect(t, "cat /run/origin; echo later >/run/origin; echo later >/workspace/file; sync", "parent")
	check(t, jailer.Destroy(bounded(t), s.host, parent.spec))

	child := s.start(t, s.spec(t, fork))
	check(t, os.RemoveAll(fork.dir))
	child.expect(t, "cat /run/origin; dd if=/workspace/file iflag=direct status=none", "parent\nparent")
	check(t, jailer.Destroy(bounded(t), s.host, child.spec))
	for _, source := range must(filepath.Glob(filepath.Join(s.host.JailDir, ".cache/*.source")))(t) {
		if _, err := os.Stat(source); err != nil {
			t.Errorf("the copy of a deleted file is kept: %v", err)
		}
	}
}

func TestFailedSnapshotLeavesTheVMResumable(t *testing.T) {
	// These jails are on another file system than the assets and the template.
	from, roomy := setUp(t).template(t), setUp(t).dir
	s := setUp(t).on(t, smallFileSystem(t, "2g"))
	m := s.start(t, s.spec(t, from))
	// Its own pages are more than the room that will be left.
	m.expect(t, "echo kept >/run/origin; yes | head -c 2M >/run/own", "")
	limit := m.controlFile(t, "memory", "memory.limit_in_bytes", "memory.max")
	before := readNumber(t, limit)
	m.agent.Reset()
	check(t, m.Pause(bounded(t)))
	var usage unix.Statfs_t
	check(t, unix.Statfs(s.dir, &usage))
	resize := func(size uint64) { check(t, unix.Mount("", s.dir, "", unix.MS_REMOUNT, fmt.Sprint("size=", size))) }
	resize((usage.Blocks-usage.Bfree)*uint64(usage.Bsize) + 1<<20)
	dir := filepath.Join(s.dir, "snapshot")
	fail := func() {
		t.Helper()
		if err := m.Snapshot(bounded(t), dir); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v, want a full disk", err)
		}
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the failed snapshot's directory: %v", err)
		}
	}
	fail()
	m.resume(t)
	m.agent.Reset()
	check(t, m.Pause(bounded(t)))
	fail()
	// It can be tried again without a resume in between.
	resize(2 << 30)
	s.save(t, m, filepath.Join(roomy, m.spec.ID+".second"))
	m.resume(t)
	m.expect(t, "echo written >/workspace/file; sync; cat /run/origin", "kept")
	if after := readNumber(t, limit); after != before {
		t.Errorf("the memory limit went from %d to %d", before, after)
	}
}

func TestAbandonedSnapshot(t *testing.T) {
	s := setUp(t)
	m := s.start(t, s.spec(t, s.template(t)))
	limit := m.controlFile(t, "memory", "memory.limit_in_bytes", "memory.max")
	before := readNumber(t, limit)
	m.agent.Reset()
	check(t, m.Pause(bounded(t)))

	// Giving up in the middle looks to the VMM just as its owner's death does.
	dir := filepath.Join(s.dir, m.spec.ID+".abandoned")
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			streamed, _ := os.Stat(filepath.Join(dir, "state"))
			written, _ := filepath.Glob(filepath.Join(s.host.JailDir, m.spec.ID, "*/*/root/memory.new"))
			if len(written) > 0 || streamed != nil && streamed.Size() > 0 {
				cancel()
			}
		}
	}()
	if err := m.Snapshot(ctx, dir); err == nil {
		t.Skip("the snapshot finished before it could be interrupted")
	}
	m.agent.Close()
	check(t, m.Close())

	vm := must(s.vmm.Attach(bounded(t), m.spec))(t)
	check(t, vm.Resume(bounded(t)))
	s.connect(t, m.spec, vm).expect(t, "echo written >/workspace/file; sync; cat /run/origin", "template")
	if after := readNumber(t, limit); after != before {
		t.Errorf("the memory limit went from %d to %d", before, after)
	}
}

func TestSnapshotOfFullMemory(t *testing.T) {
	s := setUp(t)
	m := s.start(t, s.spec(t, s.template(t)))
	// The page cache takes whatever the file leaves.
	m.expect(t, "mkdir /run/fill; mount -t tmpfs fill /run/fill; yes | head -c 40M >/run/fill/file; cat /dev/vda >/dev/null", "")
	full := s.save(t, m, filepath.Join(s.dir, m.spec.ID+".full"))
	m.resume(t)
	s.start(t, s.spec(t, full)).expect(t, "tail -c 2 /run/fill/file", "y")
}

func TestDamagedSnapshot(t *testing.T) {
	s := setUp(t)
	from := s.template(t)
	flip := func(path string) error {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		b := make([]byte, 1)
		_, err = f.ReadAt(b, 100)
		b[0] ^= 1
		_, writeErr := f.WriteAt(b, 100)
		return errors.Join(err, writeErr)
	}
	truncate := func(path string) error { return os.Truncate(path, 50) }
	for _, file := range must(os.ReadDir(from.dir))(t) {
		for name, damage := range map[string]func(string) error{"changed": flip, "truncated": truncate, "missing": os.Remove} {
			t.Run(file.Name()+" "+name, func(t *testing.T) {
				dir := t.TempDir()
				for _, other := range must(os.ReadDir(from.dir))(t) {
					if src, dst := filepath.Join(from.dir, other.Name()), filepath.Join(dir, other.Name()); other.Name() == file.Name() {
						check(t, errors.Join(sparse.Copy(dst, src), damage(dst)))
					} else {
						check(t, os.Link(src, dst))
					}
				}
				spec := jailer.Spec{ID: "damaged", UID: 1, VCPUs: 1, MemoryBytes: guestMemory, Root: s.root, Disk: from.disk, NetNS: os.DevNull, Snapshot: dir}
				if _, err := s.vmm.Start(bounded(t), spec); !errors.Is(err, jailer.ErrBadSnapshot) {
					t.Errorf("got %v", err)
				}
				if err := jailer.CheckSnapshot(s.vmm, spec); !errors.Is(err, jailer.ErrBadSnapshot) {
					t.Errorf("the check gave %v", err)
				}
			})
		}
	}
	t.Run("another shape", func(t *testing.T) {
		spec := s.spec(t, from)
		check(t, jailer.CheckSnapshot(s.vmm, spec))
		spec.VCPUs++
		if _, err := s.vmm.Start(bounded(t), spec); !errors.Is(err, jailer.ErrBadSnapshot) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a fault of the host is not damage", func(t *testing.T) {
		// Another VMM holds this namespace's TAP.
		spec := s.spec(t, from)
		spec.NetNS = s.start(t, s.spec(t, from)).NetNSPath()
		if _, err := s.vmm.Start(bounded(t), spec); err == nil || errors.Is(err, jailer.ErrBadSnapshot) {
			t.Errorf("got %v", err)
		}
	})
}

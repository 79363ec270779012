package faults_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"glovebox/daemon/machine"
	"glovebox/daemon/storage"
	"glovebox/internal/sparse"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestSessionsMoveIntoTheStorageAndLiveThere(t *testing.T) {
	t.Parallel()
	h := harness.NewIn(t, harness.NewExt4(t, 4096*mib).Dir)
	wantOutput := func(code int, text string, args ...string) {
		t.Helper()
		if r := h.Run(args...); r.Code != code || !strings.Contains(r.Stdout+r.Stderr, text) {
			t.Fatalf("glovebox %q, want %q: %s", args, text, r)
		}
	}
	setup := []string{"setup", "--vmm", "qemu", "--storage", "1G"}
	s := serve(t, h, "pool_size: 0\n")
	session := s.create(nil)
	s.plant(session)
	s.sh(session, "dd if=/dev/zero of=big bs=1M count=24 conv=fsync")
	wantOutput(125, "drain --hold", setup...)
	h.MustRun("drain")
	s.Stop()
	wantOutput(0, "storage.xfs has reflinks", setup...)

	// Under systemd each daemon has a mount namespace of its own, and finds nothing mounted.
	unmount := func() {
		s.must(h.Net.OnHost(func() error { return syscall.Unmount(filepath.Join(h.StateDir, "storage"), syscall.MNT_DETACH) }))
	}
	unmount()
	file := filepath.Join(h.StateDir, "storage.xfs")
	s.must(os.Rename(file, file+".away"))
	wantOutput(125, "storage.xfs is missing", "serve")
	wantOutput(1, "fix: put it back", "doctor")
	s.must(os.Rename(file+".away", file))
	s.Restart()
	s.wantMarks(session, "memory disk")
	s.Kill()
	unmount()
	s.Restart()
	s.wantMarks(session, "memory disk")
	if status := s.info(session); status.Generation != 1 {
		t.Errorf("the session was booted again: %v", status)
	}

	// The test's own view of the storage. Its copy shares the disk's blocks, as a snapshot would.
	release, err := storage.Open(t.Context(), h.StateDir)
	s.must(err)
	defer release()
	inside := harness.DiskAt(t, filepath.Join(h.StateDir, "storage"))
	defer syscall.Unmount(inside.Dir, syscall.MNT_DETACH) //nolint:errcheck // the cleanup fails if it stays
	s.must(sparse.Copy(filepath.Join(inside.Dir, "copy"), machine.DirOf(h.StateDir, session.ID).Disk()))
	inside.Fill(60 * mib)
	_, err = s.api.Sessions.CreateSession(h.Context(), &v1.CreateSessionRequest{})
	s.wantError(err, codes.ResourceExhausted, "disk is full")
	s.detach(session, "sleep 2; dd if=/dev/zero of=big bs=1M count=24 conv=notrunc oflag=direct")
	s.awaitStalled(session, true)
	wantOutput(0, "grew from 1.0 GiB to 2.0 GiB", "setup", "--vmm", "qemu", "--storage", "2G")
	s.awaitStalled(session, false)
	s.wantMarks(session, "memory disk")
	h.MustRun("session", "kill", session.ID)
	s.Stop()
	unmount()
	h.AssertClean()
}

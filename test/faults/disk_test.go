package faults_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// trickle adds a block to the guest's disk, durably, a few times a second.
const trickle = "while :; do head -c 4096 /dev/zero >> trickle; sync trickle; sleep 0.2; done"

func (s *server) awaitStalled(session client.Session, want bool) {
	s.t.Helper()
	s.h.Eventually("a stall to begin or end", func() bool { return s.info(session).Stalled == want })
}

func TestAFillingDiskSpoilsNoGuest(t *testing.T) {
	t.Parallel()
	disk := harness.NewExt4(t, 2<<30)
	s := serve(t, harness.NewIn(t, disk.Dir), "pool_size: 0\n")
	hog, quiet := s.create(&v1.SessionSpec{DiskBytes: 1024 * mib}), s.create(nil)
	s.plant(quiet)
	s.detach(quiet, trickle)

	disk.Fill(100 * mib)
	s.detach(hog, "dd if=/dev/zero of=big bs=1M count=800 oflag=direct")
	s.awaitStalled(hog, true)
	if reason := s.info(hog).Reason; !strings.Contains(reason, "host's disk") {
		t.Errorf("the reason is %q", reason)
	}
	s.wantInJournal(hog, "session stalled")
	_, err := run(s.h.Context(), hog, "true")
	s.wantError(err, codes.ResourceExhausted, "disk is full")
	s.h.MustRun("session", "kill", hog.ID)
	s.awaitStalled(quiet, false)
	s.wantMarks(quiet, "memory disk")

	// Something else takes the rest. An attached command waits, through a restart too.
	attached := s.h.Start("session", "exec", quiet.ID, "--", "sh", "-c", "echo began; until [ -e go ]; do sleep 0.1; done; echo ended")
	attached.WaitFor("began")
	disk.Fill(16 * mib)
	s.awaitStalled(quiet, true)
	disk.Empty()
	s.awaitStalled(quiet, false)
	s.sh(quiet, "touch go")
	if r := attached.Wait(); r.Code != 0 || r.Stdout != "began\nended\n" {
		t.Errorf("the attached command: %s", r)
	}

	// With no byte left the store still writes, and the daemon still starts.
	disk.Fill(16 * mib)
	s.awaitStalled(quiet, true)
	s.Stop()
	disk.Fill(0)
	s.Restart()
	for range 20 {
		s.h.MustRun("session", "extend", quiet.ID, "10h")
	}
	if !s.info(quiet).Stalled {
		t.Error("the restart let the VM run on a full disk")
	}
	disk.Empty()
	s.awaitStalled(quiet, false)
	s.wantMarks(quiet, "memory disk")
	s.finish()
}

func TestRunWaitsForRoomToSaveItsWork(t *testing.T) {
	t.Parallel()
	disk := harness.NewExt4(t, 2<<30)
	h := harness.NewIn(t, disk.Dir)
	command := h.Start("run", "--config", h.WriteFile("config.yaml", baseConfig), "--out", "out", "--", "sh", "-c", "echo work > notes; echo began; sleep 1000")
	command.WaitFor("began")
	disk.Fill(16 * mib)
	command.WaitFor("session stalled")
	command.Signal(syscall.SIGTERM)
	command.WaitFor("free some space, and it is saved")
	disk.Empty()
	result := command.Wait()
	if notes, err := os.ReadFile(filepath.Join(h.Dir, "out", "notes")); string(notes) != "work\n" {
		t.Errorf("the notes are %q: %v: %s", notes, err, result)
	}
	h.AssertClean()
}

func TestAFailedWriteIsMendedByABoot(t *testing.T) {
	t.Parallel()
	disk := harness.NewExt4(t, 2<<30)
	s := serve(t, harness.NewIn(t, disk.Dir), "pool_size: 0\n")
	session := s.create(nil)
	lastWrite := func() time.Time {
		info, err := os.Stat(filepath.Join(s.h.StateDir, "sessions", session.ID, "disk"))
		s.must(err)
		return info.ModTime()
	}
	for _, absence := range []struct{ begin, end func() }{
		{func() { s.Signal(syscall.SIGSTOP) }, func() { s.Signal(syscall.SIGCONT) }},
		{s.Kill, s.Restart},
	} {
		s.plant(session)
		before := s.info(session).Generation
		s.detach(session, "while :; do dd if=/dev/zero of=more bs=64k count=1 oflag=append,sync conv=notrunc; sleep 0.2; done")
		absence.begin()
		disk.Fill(0)
		// The guest gives no sign here but the times of its tries, which may end with the first failure.
		seen, since := lastWrite(), time.Now()
		tries := 0
		s.h.Eventually("the guest's writes to fail", func() bool {
			if now := lastWrite(); now != seen {
				seen, since = now, time.Now()
				tries++
				disk.Fill(0)
			}
			return tries > 8 || tries > 0 && time.Since(since) > 3*time.Second
		})
		disk.Empty()
		absence.end()
		s.h.Eventually("the failure to be noticed", func() bool { return s.info(session).State == stopped })
		if info := s.info(session); !strings.Contains(info.Reason, "a write to its disk failed") || info.Generation != before+1 {
			t.Errorf("generation %d stopped because %q", info.Generation, info.Reason)
		}
		s.wantMarks(session, "disk")
	}
	s.finish()
}

func TestSpaceIsReservedAndTenantsSeeNoHostText(t *testing.T) {
	t.Parallel()
	disk := harness.NewExt4(t, 3<<30)
	s := serve(t, harness.NewIn(t, disk.Dir), "pool_size: 0\n")
	session := s.create(nil)
	s.plant(session)
	s.sh(session, "head -c 40M /dev/zero > big; sync -f big")
	key := strings.TrimSpace(s.h.MustRun("key", "create", "--scope", "use"))
	tenant := client.New(s.h.DialGRPC(apiAddress)).Sessions
	fork := func(count uint32) error {
		ctx := metadata.AppendToOutgoingContext(s.h.Context(), "authorization", "Bearer "+key)
		_, err := tenant.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: session.ID, Count: count})
		if err != nil && strings.Contains(err.Error(), disk.Dir) {
			t.Errorf("a tenant was shown a path of the host: %v", err)
		}
		return err
	}

	// Room for one snapshot at a time: twice the memory, and the minimum.
	disk.Fill(500 * mib)
	s.wantError(fork(16), codes.ResourceExhausted, "this needs")
	if all := strings.Fields(s.h.MustRun("session", "list", "--all", "--quiet")); len(all) != 1 {
		t.Errorf("the fork was not refused at once: the sessions are %q", all)
	}
	disk.Empty()
	if r := s.h.Run("session", "task", session.ID, "--snapshot-steps", "--model", "replay:"+s.h.WriteFile("replay.yaml", "{version: 1, turns: [say: done]}"), "go"); !strings.Contains(r.Stderr, "setup --storage") {
		t.Errorf("steps without reflinks: %s", r)
	}
	s.must(fork(1))
	disk.Fill(680 * mib)
	if out := s.h.MustRun("drain"); !strings.Contains(out, "paused: 2") {
		t.Errorf("the drain said %q", out)
	}
	disk.Empty()

	// A fault of another kind, which the operator gets in full.
	path := filepath.Join(s.h.StateDir, "sessions", session.ID, "disk")
	s.must(os.Rename(path, path+".away"))
	s.wantError(fork(1), codes.Internal, "copy the disk: no such file")
	if r := s.h.Run("session", "fork", session.ID); !strings.Contains(r.Stderr, path) {
		t.Errorf("the operator's error lacks the path: %s", r)
	}
	if all := s.h.MustRun("session", "list", "--all", "--json"); strings.Contains(all, disk.Dir) {
		t.Errorf("a session's reason has a path of the host:\n%s", all)
	}
	s.must(os.Rename(path+".away", path))
	s.wantMarks(session, "memory disk")
	s.finish()
}

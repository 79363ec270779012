package faults_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
	"glovebox/internal/must"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// faulted is a session and its snapshots, each with one mark in its memory and on its disk.
type faulted struct {
	*server
	session client.Session
	mark    string
	// marks has each finished snapshot's.
	marks map[string]string
}

func TestAFaultInsideASnapshotOrARewindLosesNothing(t *testing.T) {
	t.Parallel()
	disk := harness.NewXFS(t, 4<<30)
	s := &faulted{server: serve(t, harness.NewIn(t, disk.Dir), "pool_size: 0\n"), marks: map[string]string{}}
	s.session = s.create(nil)
	s.setMark("first")
	first := s.snapshot()

	var doomed string
	calls := []struct {
		name string
		do   func(context.Context) error
	}{
		{"snapshot", func(ctx context.Context) error {
			reply, err := s.api.Snapshots.CreateSnapshot(ctx, &v1.CreateSnapshotRequest{SessionId: s.session.ID})
			if err == nil {
				s.marks[reply.Snapshot.Id] = s.mark
			}
			return err
		}},
		{"rewind", func(ctx context.Context) error {
			_, err := s.api.Snapshots.RewindSession(ctx, &v1.RewindSessionRequest{SessionId: s.session.ID, To: &v1.RewindSessionRequest_Snapshot{Snapshot: first}})
			return err
		}},
		{"fork", func(ctx context.Context) error {
			_, err := s.api.Sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: s.session.ID, From: &v1.ForkSessionRequest_Snapshot{Snapshot: first}})
			return err
		}},
		{"removal", func(ctx context.Context) error {
			_, err := s.api.Snapshots.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: doomed})
			return err
		}},
	}
	faults := []struct {
		name       string
		begin, end func()
	}{
		{"no fault", func() {}, func() {}}, // this times the call
		{"SIGKILL", s.Kill, s.Restart},
		{"a full disk", func() { disk.Fill(0) }, disk.Empty},
	}
	if long {
		faults = append(faults[:1], slices.Repeat(faults[1:], 12)...)
	}
	random := rand.New(rand.NewPCG(1, 0))
	for _, call := range calls {
		var takes time.Duration
		for i, fault := range faults {
			s.setMark(fmt.Sprint(call.name, i))
			if doomed = ""; call.name == "removal" {
				doomed = s.snapshot()
			}
			rewinds, start, done := s.count("rewound"), time.Now(), make(chan error, 1)
			ctx, cancel := context.WithCancel(s.h.Context())
			go func() { done <- call.do(ctx) }()
			// Early instants are likelier, since a call's short steps come first.
			delay := time.Duration(random.Float64() * random.Float64() * float64(takes))
			time.Sleep(delay)
			fault.begin()
			var err error
			select {
			case err = <-done:
				fault.end()
			case <-time.After(2*takes + time.Second): // it may wait for room
				fault.end()
				err = <-done
			}
			cancel()
			if takes == 0 {
				takes = time.Since(start)
				s.must(err)
			}
			t.Logf("%s, %v into a %s of %v: %v", fault.name, delay, call.name, takes, err)
			if code := status.Code(err); !slices.Contains([]codes.Code{codes.OK, codes.Unavailable, codes.ResourceExhausted}, code) {
				t.Errorf("no fault explains that code")
			}
			if s.count("rewound") > rewinds {
				s.mark = s.marks[first]
			} else if call.name == "rewind" && err == nil {
				t.Error("the journal lacks the rewind")
			}
			s.check(first, doomed)
		}
	}
	s.h.MustRun("session", "rewind", s.session.ID, first)
	s.wantMark(s.session, s.marks[first])
	s.finish()
}

func (s *faulted) setMark(mark string) {
	s.t.Helper()
	s.mark = mark
	s.sh(s.session, "echo "+mark+" | tee /dev/shm/mark mark; sync")
}

// wantMark allows one cause for the loss of the memory: a guest's write that met the full disk.
func (s *faulted) wantMark(session client.Session, want string) {
	s.t.Helper()
	var got string
	s.h.Eventually("the guest to answer", func() bool {
		out, err := run(s.h.Context(), session, "echo $(cat mark /dev/shm/mark 2>/dev/null)")
		if code := status.Code(err); code == codes.ResourceExhausted || code == codes.Aborted {
			return false
		}
		s.must(err)
		got = out
		return true
	})
	if got == want {
		s.wantInJournal(session, "a write to its disk failed")
	} else if got != want+" "+want {
		s.t.Fatalf("session %s holds %q, want %q on its disk and in its memory", session.ID, got, want)
	}
}

func (s *faulted) snapshot() string {
	s.t.Helper()
	id := strings.TrimSpace(s.h.MustRun("session", "snapshot", s.session.ID))
	s.marks[id] = s.mark
	return id
}

func (s *faulted) count(kind string) int {
	s.t.Helper()
	return strings.Count(s.h.MustRun("session", "events", "--kind", kind, s.session.ID), "\n")
}

// check restores and removes all snapshots but the first. doomed may be gone already.
func (s *faulted) check(first, doomed string) {
	s.t.Helper()
	s.wantMark(s.session, s.mark)
	listed := strings.Fields(s.h.MustRun("snapshot", "list", "--quiet"))
	for id := range maps.Keys(s.marks) {
		if id != doomed && !slices.Contains(listed, id) {
			s.t.Fatalf("snapshot %s is lost", id)
		}
	}
	for _, id := range strings.Fields(s.h.MustRun("session", "list", "--quiet")) {
		if id != s.session.ID {
			s.wantMark(s.api.Session(id), s.marks[first])
			s.h.MustRun("session", "kill", id)
		}
	}
	for _, id := range listed[1:] {
		fork := s.api.Session(strings.TrimSpace(s.h.MustRun("session", "fork", s.session.ID, "--from", id)))
		s.wantMark(fork, s.mark)
		s.h.MustRun("session", "kill", fork.ID)
		s.h.MustRun("snapshot", "rm", id)
	}
	s.marks = map[string]string{first: s.marks[first]}

	var dirs, disks []string
	s.h.Eventually("the files of the unfinished call to go", func() bool {
		sessions := filepath.Join(s.h.StateDir, "sessions")
		dirs, disks = must.Get(filepath.Glob(sessions+"/*"))(s.t), must.Get(filepath.Glob(sessions+"/*/*/disk"))(s.t)
		return len(dirs) == 2 && len(disks) == 0 && len(s.h.VMMs()) == 1
	})
}

func TestAHundredStepsTakeLessRoomThanTwoFullSnapshots(t *testing.T) {
	if !long {
		t.Skip("writes 1 GiB and takes 100 snapshots: set GLOVEBOX_TEST_LONG=1")
	}
	t.Parallel()
	const steps = 100
	disk := harness.NewXFS(t, 32<<30)
	s := serve(t, harness.NewIn(t, disk.Dir), "pool_size: 0\n")
	session := s.create(&v1.SessionSpec{MemoryBytes: 512 * mib, DiskBytes: 4096 * mib})
	for part := range 8 {
		s.sh(session, fmt.Sprintf("yes part %d | head -c 128M > data%[1]d; sync", part))
	}
	replay := "version: 1\nturns:\n"
	for step := 1; step <= steps; step++ {
		replay += fmt.Sprintf("  - bash: echo %d >> steps\n", step)
	}
	free := disk.Free()
	s.h.MustRun("session", "task", "--detach", "--snapshot-steps", "--model", "replay:"+s.h.WriteFile("steps.yaml", replay+"  - say: done\n"), session.ID, "go")
	// A step's limit on time is not enough for all of them.
	_, err := awaitRun(t.Context(), session, 0)
	s.must(err)
	taken := free - disk.Free()

	kept := must.Get(s.api.ListSnapshots(s.h.Context(), &v1.ListSnapshotsRequest{}))(t)
	if len(kept) != steps || kept[0].GetStep() != 1 {
		t.Fatalf("steps 0 to %d left %d snapshots, from %v", steps, len(kept), kept[0])
	}
	// A copy of one snapshot's files, without their holes.
	var full int64
	s.must(filepath.Walk(filepath.Join(s.h.StateDir, "sessions", kept[0].Id), func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			full += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	t.Logf("%d steps took %s, and one full snapshot is %s", steps, units.Bytes(taken), units.Bytes(full))
	if taken >= 2*full {
		t.Error("that is not less than two")
	}
	s.h.MustRun("session", "rewind", session.ID, "--step", "37", "--hold")
	if got := s.sh(session, "tail -qn 1 steps; head -n 1 data7"); got != "37\npart 7" {
		t.Errorf("step 37 holds %q", got)
	}
	s.finish()
}

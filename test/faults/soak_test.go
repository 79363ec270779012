package faults_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// TestSoak has clients work at random while the daemon is killed and the disk
// fills. GLOVEBOX_SOAK_KILLS and GLOVEBOX_SOAK_SEED set its length and its choices.
func TestSoak(t *testing.T) {
	t.Parallel()
	kills, pace, clients := 12, 1500*time.Millisecond, 2
	if long {
		kills = map[string]int{"qemu": 500, "firecracker": 30}[harness.VMM()]
	}
	if harness.Lab() {
		kills, pace = min(kills, 30), 20*time.Second
	}
	kills, seed := setting(t, "GLOVEBOX_SOAK_KILLS", kills), uint64(setting(t, "GLOVEBOX_SOAK_SEED", 1))

	disk := harness.NewExt4(t, 4<<30)
	s := &soak{server: serve(t, harness.NewIn(t, disk.Dir), "pool_size: 1\n"), outcomes: map[string]int{}}
	s.key = strings.TrimSpace(s.h.MustRun("key", "create"))
	s.h.MustRun("session", "kill", s.create(nil).ID) // builds the template

	var workers []*worker
	var working sync.WaitGroup
	var over atomic.Bool
	defer working.Wait()
	defer over.Store(true)
	for i := range clients {
		w := &worker{soak: s, name: fmt.Sprint("w", i), random: rand.New(rand.NewPCG(seed, uint64(i)))}
		workers = append(workers, w)
		working.Go(func() {
			for !over.Load() && !t.Failed() {
				w.step()
			}
		})
	}

	random := rand.New(rand.NewPCG(seed, uint64(clients)))
	wait := func() { time.Sleep(time.Duration(random.Int64N(int64(pace)))) }
	for kill := 1; kill <= kills && !t.Failed(); kill++ {
		wait()
		if random.IntN(5) == 0 {
			disk.Fill([]int64{0, 16, 48, 200}[random.IntN(4)] * mib)
			wait()
		}
		s.Restart()
		if random.IntN(2) == 0 {
			disk.Empty()
		}
		// A kill would also end a call that hangs, so some calls meet none.
		if kill%4 == 0 {
			disk.Empty()
			s.awaitSteps(workers, 2)
		}
	}
	disk.Empty()
	over.Store(true)
	working.Wait()
	for _, w := range workers {
		if w.session.ID != "" && !t.Failed() {
			s.h.Eventually("the last check", func() bool { return s.judge("check", w.check(s.h.Context())) || t.Failed() })
		}
	}
	s.checkJournals()
	s.finish()
	for _, outcome := range slices.Sorted(maps.Keys(s.outcomes)) {
		t.Logf("%5d %s", s.outcomes[outcome], outcome)
	}
	t.Logf("%d kills with seed %d", kills, seed)
}

func setting(t *testing.T, name string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(otherwise)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

type soak struct {
	*server
	key string

	mu       sync.Mutex
	outcomes map[string]int
}

func (s *soak) count(outcome string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[outcome]++
}

// awaitSteps waits until each worker has ended n more steps.
func (s *soak) awaitSteps(workers []*worker, n int64) {
	for _, w := range workers {
		for from := w.steps.Load(); w.steps.Load() < from+n && !s.t.Failed(); {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

var (
	errUnacknowledged = errors.New("the write was not acknowledged")
	// What a guest reports between a failed write and the end of its VM.
	failedWrite = regexp.MustCompile(`(?i)input/output error|read-only file system|no space left`)
	// The refusals that the soak's own faults explain.
	expectedRefusal = regexp.MustCompile(`drained and held|is running a task|stopped while it was starting|disk is full`)
)

// judge counts an outcome, fails the test on one that no fault explains, and
// reports whether the call succeeded.
func (s *soak) judge(op string, err error) bool {
	outcome := "ok"
	switch code := status.Code(err); {
	case err == nil:
	case code == codes.Unavailable, code == codes.Aborted:
		outcome = code.String()
	case errors.Is(err, errUnacknowledged):
		outcome = "unacknowledged"
	case failedWrite.MatchString(err.Error()) && code != codes.ResourceExhausted:
		outcome = "failed in the guest"
	case expectedRefusal.MatchString(err.Error()):
		outcome = "refused"
	default:
		s.t.Errorf("%s: %v", op, err)
	}
	s.count(op + ": " + outcome)
	return err == nil
}

// checkJournals allows one cause for the loss of a guest's processes: a write
// that failed because the disk filled faster than any daemon could act. On QEMU
// it also counts the emulated kernel's oops that docs/sessions.md describes.
func (s *soak) checkJournals() {
	for _, id := range strings.Fields(s.h.MustRun("session", "list", "--all", "--quiet")) {
		s.must(s.api.Session(id).History(s.h.Context(), 0, func(event *v1.Event) error {
			switch change := event.GetStateChanged(); {
			case change.GetStalled():
				s.count("VMs stalled")
			case change.GetState() != stopped:
			case strings.Contains(change.Reason, "a write to its disk failed"):
				s.count("VMs booted again after a failed write")
			case harness.VMM() == "qemu" && strings.Contains(change.Reason, "Fatal exception in interrupt"):
				s.count("emulated kernels crashed")
			default:
				s.t.Errorf("session %s stopped because %q", id, change.Reason)
			}
			return nil
		}))
	}
}

// worker is a client with one session at a time.
type worker struct {
	*soak
	name   string
	random *rand.Rand
	steps  atomic.Int64

	session client.Session
	// written lists the acknowledged files, each of which holds its own name.
	written []string
	// marked is the generation whose memory holds a mark, or zero.
	marked uint32
	// saved is the session's latest snapshot, if it has one, and holds the first savedFiles of written.
	saved      string
	savedFiles int
}

var operations = []struct {
	name   string
	weight int
	do     func(*worker, context.Context) error
}{
	{"exec", 4, (*worker).exec}, {"cp", 3, (*worker).cp}, {"task", 2, (*worker).task}, {"mcp", 2, (*worker).mcp},
	{"check", 3, (*worker).check}, {"pause", 3, (*worker).pause}, {"resume", 1, (*worker).resume},
	{"snapshot", 2, (*worker).snapshot}, {"rewind", 3, (*worker).rewind},
	{"fork", 2, (*worker).fork}, {"drain", 1, (*worker).drain}, {"kill", 1, (*worker).kill},
}

// step makes one call. One that hangs fails with DeadlineExceeded.
func (w *worker) step() {
	defer w.steps.Add(1)
	ctx, cancel := context.WithTimeout(w.t.Context(), harness.StepTimeout())
	defer cancel()
	name, do := "create", (*worker).create
	for w.session.ID != "" && name == "create" {
		if op := operations[w.random.IntN(len(operations))]; w.random.IntN(4) < op.weight {
			name, do = op.name, op.do
		}
	}
	err := do(w, ctx)
	if ctx.Err() != nil {
		err = fmt.Errorf("it hung, in session %s", w.session.ID)
	}
	if !w.judge(name, err) {
		time.Sleep(100 * time.Millisecond)
	}
}

func (w *worker) labels() map[string]string { return map[string]string{"worker": w.name} }

// killOthers ends what this worker has left, and what calls with no answer made.
func (w *worker) killOthers(ctx context.Context) error {
	list, err := w.api.Sessions.ListSessions(ctx, &v1.ListSessionsRequest{Labels: w.labels()})
	for _, info := range list.GetSessions() {
		if info.Id != w.session.ID && err == nil {
			_, err = w.api.Sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: info.Id})
		}
	}
	return err
}

func (w *worker) create(ctx context.Context) error {
	if err := w.killOthers(ctx); err != nil {
		return err
	}
	reply, err := w.api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{Spec: &v1.SessionSpec{Labels: w.labels()}})
	w.session = w.api.Session(reply.GetSession().GetId())
	return err
}

// write gives try the name of a new file, and remembers it if try succeeds.
func (w *worker) write(try func(name string) error) error {
	name := fmt.Sprint("f", w.steps.Load())
	err := try(name)
	if err == nil {
		w.written = append(w.written, name)
	}
	return err
}

func (w *worker) exec(ctx context.Context) error {
	return w.write(func(name string) error {
		_, err := run(ctx, w.session, fmt.Sprintf("echo %s > %[1]s && head -c 256k /dev/zero > %[1]s.pad && sync -f .", name))
		return err
	})
}

func (w *worker) cp(ctx context.Context) error {
	return w.write(func(name string) error {
		return w.session.WriteFile(ctx, "/workspace/"+name, "", nil, func(file io.Writer) error {
			_, err := fmt.Fprintln(file, name)
			return err
		})
	})
}

// toolWrite runs a tool call that writes a file and does not sync it: a result
// with no warning promises that.
func (w *worker) toolWrite(call func(command string) (string, error)) error {
	return w.write(func(name string) error {
		out, err := call(fmt.Sprintf("echo %s > %[1]s && echo $((6*7))-written", name))
		if err == nil && (!strings.Contains(out, "42-written") || strings.Contains(out, "may be lost") || strings.Contains(out, "unknown")) {
			return errUnacknowledged
		}
		return err
	})
}

func (w *worker) task(ctx context.Context) error {
	return w.toolWrite(func(command string) (string, error) {
		offset, err := startTask(ctx, w.session, command)
		if err != nil {
			return "", err
		}
		return awaitRun(ctx, w.session, offset)
	})
}

func (w *worker) mcp(ctx context.Context) error {
	return w.toolWrite(func(command string) (string, error) {
		// A broken connection is a reply that acknowledges nothing.
		reply, _ := callMCP(ctx, w.h, w.key, w.session.ID, command)
		return reply, nil
	})
}

// check reads every acknowledged file, and the mark in memory.
func (w *worker) check(ctx context.Context) error {
	out, err := run(ctx, w.session, "cat "+strings.Join(w.written, " ")+" /dev/null 2>&1; cat /dev/shm/mark 2>/dev/null; echo marked > /dev/shm/mark")
	if err != nil {
		return err
	}
	reply, err := w.api.Sessions.GetSession(ctx, &v1.GetSessionRequest{SessionId: w.session.ID})
	if err != nil {
		return err
	}
	files, marked := strings.CutSuffix(out, "marked")
	if !slices.Equal(strings.Fields(files), w.written) {
		return fmt.Errorf("session %s holds %q, want %q", w.session.ID, files, w.written)
	}
	if !marked && w.marked == reply.Session.Generation {
		return fmt.Errorf("session %s lost its memory within generation %d", w.session.ID, w.marked)
	}
	// A VM that has died since may have taken the new mark with it.
	if w.marked = 0; reply.Session.State != stopped {
		w.marked = reply.Session.Generation
	}
	return nil
}

func (w *worker) pause(ctx context.Context) error {
	_, err := w.api.Sessions.PauseSession(ctx, &v1.PauseSessionRequest{SessionId: w.session.ID})
	return err
}

func (w *worker) resume(ctx context.Context) error {
	_, err := w.api.Sessions.ResumeSession(ctx, &v1.ResumeSessionRequest{SessionId: w.session.ID})
	return err
}

func (w *worker) snapshot(ctx context.Context) error {
	reply, err := w.api.Snapshots.CreateSnapshot(ctx, &v1.CreateSnapshotRequest{SessionId: w.session.ID})
	if err != nil {
		return err
	}
	old := w.saved
	if w.saved, w.savedFiles = reply.Snapshot.Id, len(w.written); old != "" {
		_, err = w.api.Snapshots.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: old})
	}
	return err
}

// rewind gives up the later files first, since a call that fails may have acted.
func (w *worker) rewind(ctx context.Context) error {
	if w.saved == "" {
		return w.snapshot(ctx)
	}
	later := strings.Join(w.written[w.savedFiles:], " ")
	w.written = w.written[:w.savedFiles]
	_, err := w.api.Snapshots.RewindSession(ctx, &v1.RewindSessionRequest{SessionId: w.session.ID, To: &v1.RewindSessionRequest_Snapshot{Snapshot: w.saved}, Hold: true})
	if err == nil {
		_, err = run(ctx, w.session, "for file in "+later+"; do test ! -e $file || exit; done")
	}
	return err
}

// fork goes on with the parent or with the child, which must hold the same.
func (w *worker) fork(ctx context.Context) error {
	reply, err := w.api.Sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: w.session.ID})
	if err == nil && w.random.IntN(2) == 0 {
		w.session, w.saved = w.api.Session(reply.Sessions[0].Id), ""
	}
	return cmp.Or(err, w.killOthers(ctx))
}

func (w *worker) drain(ctx context.Context) error {
	_, err := w.admin.Drain(ctx, &v1.DrainRequest{Hold: w.random.IntN(2) == 0})
	_, releaseErr := w.admin.Drain(ctx, &v1.DrainRequest{Release: true})
	return cmp.Or(err, releaseErr)
}

func (w *worker) kill(ctx context.Context) error {
	if err := w.check(ctx); err != nil {
		return err
	}
	w.session, w.written, w.marked, w.saved = client.Session{}, nil, 0, ""
	return w.killOthers(ctx)
}

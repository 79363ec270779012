package faults_test

import (
	_ "embed"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

//go:embed keeper.py
var keeper string

const (
	pagesHost = "pages.example.com"
	noStamp   = "00000000"
)

// places are those of keeper.py.
var places = []string{"memory", "dma", "network", "disk", "cache", "unsynced", "large"}

// TestEveryRestoreHasItsMoment makes its moves in a shuffled order, with writes
// between them. GLOVEBOX_RESTORE_SEED chooses one seed. An even seed has no reflinks.
func TestEveryRestoreHasItsMoment(t *testing.T) {
	t.Parallel()
	moves := []func(*history){
		(*history).rewind, (*history).fork, (*history).forkFrom, (*history).createFrom, (*history).pause, (*history).snapshot,
		(*history).remove, (*history).restart, (*history).freeMemory, (*history).failOnQuota, (*history).failOnFullDisk,
	}
	seeds := []int{1}
	if long {
		seeds, moves = []int{1, 2, 3, 4}, slices.Repeat(moves, 4)
	}
	if seed := setting(t, "GLOVEBOX_RESTORE_SEED", 0); seed != 0 {
		seeds = []int{seed}
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newHistory(t, seed)
			m.write(places...)
			for _, i := range m.random.Perm(len(moves)) {
				m.write(slices.DeleteFunc(slices.Clone(places), func(string) bool { return m.random.IntN(3) > 0 })...)
				moves[i](m)
			}
			for len(m.snapshots) > 0 {
				m.remove()
			}
			if left := m.do("snapshot", "list", "--quiet"); left != "" {
				t.Errorf("the model has no snapshot, and the daemon has %s", left)
			}
			m.finish()
		})
	}
}

// stamps says what each place holds.
type stamps map[string]string

type savedStamps struct {
	id, session string
	named       bool
	stamps      stamps
}

// history is the model: one session at a time, and the snapshots that exist.
type history struct {
	*server
	disk   harness.Disk
	random *rand.Rand
	serial int

	session   string
	stamps    stamps
	snapshots []savedStamps
}

func newHistory(t *testing.T, seed int) *history {
	m := &history{random: rand.New(rand.NewPCG(uint64(seed), 0)), stamps: stamps{}}
	m.disk = []func(testing.TB, int64) harness.Disk{harness.NewExt4, harness.NewXFS}[seed%2](t, 8<<30)
	h := harness.NewIn(t, m.disk.Dir)
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.Repeat(r.URL.Path[1:], mib/8))
	}), pagesHost)
	m.server = serve(t, h, "pool_size: 0\n")
	m.session = m.create()
	m.sh(m.api.Session(m.session), "mkfifo /dev/shm/in /dev/shm/out")
	m.do("session", "exec", "--detach", m.session, "--", "sh", "-c", `python3 -c "$0" "$1" 2> /tmp/error; while :; do cat /dev/shm/in /tmp/error > /dev/shm/out; done`, keeper, pagesHost)
	for _, place := range places {
		m.stamps[place] = noStamp
	}
	return m
}

// do logs a command, so that a failure shows the whole history.
func (m *history) do(args ...string) string {
	m.t.Helper()
	out := strings.TrimSpace(m.h.MustRun(args...))
	m.t.Logf("%.80s: %.25s", strings.Join(args, " "), out)
	return out
}

// fill has the keeper fill some places, and compares all that it then holds with the model.
func (m *history) fill(stamp string, places ...string) {
	m.t.Helper()
	for _, place := range places {
		m.stamps[place] = stamp
	}
	m.t.Log(m.session, "fills", places, "with", stamp)
	answer, got := m.sh(m.api.Session(m.session), "echo "+stamp+" "+strings.Join(places, " ")+" > /dev/shm/in; exec cat /dev/shm/out"), stamps{}
	for line := range strings.Lines(answer) {
		place, stamp, _ := strings.Cut(strings.TrimSpace(line), " ")
		got[place] = stamp
	}
	if !maps.Equal(got, m.stamps) {
		m.t.Fatalf("session %s holds:\n%s\nwant %v", m.session, answer, m.stamps)
	}
}

func (m *history) write(places ...string) {
	m.t.Helper()
	m.serial++
	m.fill(fmt.Sprintf("%08d", m.serial), places...)
}

// arrive checks a session that has just been restored.
func (m *history) arrive(session string, want stamps) {
	m.t.Helper()
	m.session, m.stamps = session, maps.Clone(want)
	m.fill(noStamp)
}

func (m *history) take(name string) savedStamps {
	args := []string{"session", "snapshot", m.session}
	if name != "" {
		args = append(args, "--name", name)
	}
	s := savedStamps{m.do(args...), m.session, name != "", maps.Clone(m.stamps)}
	m.snapshots = append(m.snapshots, s)
	return s
}

func (m *history) snapshot() { m.take("") }

// keep takes a snapshot that outlives its session, and so is restored before it is removed.
func (m *history) keep() {
	m.serial++
	m.take(fmt.Sprint("moment-", m.serial))
}

// pick chooses a snapshot, of this session if own is set, and takes one if there is none.
func (m *history) pick(own bool) savedStamps {
	for _, i := range m.random.Perm(len(m.snapshots)) {
		if !own || m.snapshots[i].session == m.session {
			return m.snapshots[i]
		}
	}
	defer m.write(places...)
	return m.take("")
}

func (m *history) rewind() {
	s := m.pick(true)
	m.do("session", "rewind", m.session, s.id)
	m.arrive(m.session, s.stamps)
}

// branch checks a new session, and goes on with it or with the old one, which must not see its write.
func (m *history) branch(id string, want stamps) {
	old, oldStamps := m.session, m.stamps
	m.arrive(id, want)
	if m.random.IntN(2) == 0 {
		m.write("memory", "disk")
		m.arrive(old, oldStamps)
		old = id
	}
	m.do("session", "kill", old)
	m.snapshots = slices.DeleteFunc(m.snapshots, func(s savedStamps) bool { return s.session == old && !s.named })
}

func (m *history) fork() { m.branch(m.do("session", "fork", m.session), m.stamps) }

func (m *history) forkFrom() {
	s := m.pick(true)
	m.branch(m.do("session", "fork", m.session, "--from", s.id), s.stamps)
}

func (m *history) createFrom() {
	s := m.pick(false)
	m.branch(m.create("--from", s.id), s.stamps)
}

func (m *history) create(flags ...string) string {
	return m.do(slices.Concat([]string{"session", "create"}, flags, []string{"--allow", pagesHost, "--allow-private", sealed.Range})...)
}

func (m *history) pause() {
	m.do("session", "pause", m.session)
	m.snapshot()
	if m.random.IntN(2) == 0 {
		m.rewind()
	} else {
		m.arrive(m.session, m.stamps)
	}
}

// remove takes any snapshot, and restores a named one first, from nothing but its own files.
func (m *history) remove() {
	s := m.pick(false)
	m.snapshots = slices.DeleteFunc(m.snapshots, func(other savedStamps) bool { return other.id == s.id })
	if !s.named {
		m.do("snapshot", "rm", s.id)
		return
	}
	id := m.create("--from", s.id)
	m.do("snapshot", "rm", s.id)
	m.branch(id, s.stamps)
}

func (m *history) restart() {
	m.t.Log("SIGKILL")
	m.Restart()
	m.keep()
}

// freeMemory has the balloon take pages that a snapshot holds, and devices use them again.
func (m *history) freeMemory() {
	m.write("large")
	m.snapshot()
	m.fill(noStamp, "large")
	m.write("dma", "cache", "network")
	m.keep()
}

// failOnQuota is refused only once the VMM has saved its changed pages, and so forgotten which they are.
func (m *history) failOnQuota() {
	m.failSnapshot("quota",
		func() { m.do("tenant", "update", "default", "--max-snapshots", "1KiB") },
		func() { m.do("tenant", "update", "default", "--max-snapshots", "0") })
}

func (m *history) failOnFullDisk() {
	m.failSnapshot("disk is full", func() { m.disk.Fill(48 * mib) }, func() {
		m.disk.Empty()
		m.awaitStalled(m.api.Session(m.session), false)
	})
}

func (m *history) failSnapshot(reason string, begin, end func()) {
	m.write("memory", "dma", "network", "cache")
	begin()
	if r := m.h.Run("session", "snapshot", m.session); r.Code != 125 || !strings.Contains(r.Stderr, reason) {
		m.t.Fatalf("want a refusal with %q: %s", reason, r)
	}
	end()
	m.keep()
}

package e2e

import (
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestStatsAndUsage(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	const size = 4 << 20
	s.h.ServeWorld(harness.Text(strings.Repeat("x", size)), "one.example.com")
	began := time.Now()
	session := s.create(&v1.SessionSpec{
		Labels: map[string]string{"team": "red"}, Policy: "{version: 1, network: {allow: [one.example.com], private_ranges: [" + sealed.Range + "]}}",
	})
	stats := func() *v1.SessionStats {
		reply, err := s.api.Sessions.GetSessionStats(s.h.Context(), &v1.GetSessionStatsRequest{SessionId: session.ID})
		s.must(err)
		return reply.Stats
	}
	idle := stats()
	s.sh(session, "curl -fsS -o big http://one.example.com && sync")
	busy := stats()
	if got := busy.ReceivedBytes - idle.ReceivedBytes; got < size || got > 2*size || busy.SentBytes == 0 || busy.SentBytes > size/2 ||
		busy.DiskBytes < idle.DiskBytes+size || busy.MemoryBytes < size || busy.CpuTime.AsDuration() <= idle.CpuTime.AsDuration() {
		t.Errorf("before a download: %v\nafter it: %v", idle, busy)
	}

	// The totals go on through a crash of the daemon, a pause and the session's end.
	s.Restart()
	s.WaitFor("ready")
	s.h.MustRun("session", "pause", session.ID)
	paused, pauseTime := stats(), timestamppb.Now()
	if again := stats(); paused.MemoryBytes != 0 || paused.ReceivedBytes < busy.ReceivedBytes || paused.ReceivedBytes > 2*size ||
		paused.VmTime.AsDuration() <= busy.VmTime.AsDuration() || again.VmTime.AsDuration() != paused.VmTime.AsDuration() {
		t.Errorf("paused: %v\nand then: %v", paused, again)
	}
	s.h.MustRun("session", "task", session.ID, "--model", replayOf(s.h, "true"), "Mend the\nparser")
	if row := s.h.MustRun("session", "stats"); !strings.Contains(row, session.ID) {
		t.Errorf("session stats: %s", row)
	}
	s.kill(session)
	total := stats()
	if total.CpuTime.AsDuration() <= paused.CpuTime.AsDuration() || total.VmTime.AsDuration() > time.Since(began) || total.DiskBytes != 0 {
		t.Errorf("at the end: %v", total)
	}

	var usage struct {
		Usage []struct {
			Group      string
			VMSeconds  float64 `json:"vm_seconds"`
			GiBSeconds float64 `json:"gib_seconds"`
		}
	}
	s.must(json.Unmarshal([]byte(s.h.MustRun("usage", "vms", "--by-label", "team", "--since", "1h", "--json")), &usage))
	if u := usage.Usage; len(u) != 1 || u[0].Group != "red" || math.Abs(u[0].VMSeconds-total.VmTime.AsDuration().Seconds()) > 1e-6 || math.Abs(2*u[0].GiBSeconds-u[0].VMSeconds) > 1e-6 {
		t.Errorf("usage by label is %+v, and the session had a VM for %v", u, total.VmTime)
	}
	early, err := s.api.Server.ListMachineUsage(s.h.Context(), &v1.ListMachineUsageRequest{EndTime: pauseTime})
	if s.must(err); len(early.Usage) != 1 || early.Usage[0].Group != session.ID || math.Abs(early.Usage[0].VmSeconds-paused.VmTime.AsDuration().Seconds()) > 1e-6 {
		t.Errorf("usage until the pause is %v, want %v", early, paused.VmTime)
	}
	if list := s.h.MustRun("session", "list", "--since", "1h"); !regexp.MustCompile(`ended .* operator .* finished +Mend the parser +team=red`).MatchString(list) {
		t.Errorf("session list: %s", list)
	}
	wantText(t, s.h.MustRun("session", "list", "-q", "--since", "2100-01-01"), "")
}

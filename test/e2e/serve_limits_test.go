package e2e

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestServeAppliesItsLimits(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	s := serveOn(t, h, "--config", h.WriteFile("limits.yaml", servedConfig+`
defaults: {memory: 192MiB, disk: 64MiB, idle_timeout: 2s}
limits: {vcpus: 2, memory: 1GiB, disk: 1GiB, disk_bytes_per_second: 4MiB}
retention: {journals: 1ms}
`))
	for what, spec := range map[string]*v1.SessionSpec{"vCPUs": {Vcpus: 3}, "memory": {MemoryBytes: 2 << 30}, "disk": {DiskBytes: 2 << 30}} {
		_, err := s.api.Sessions.CreateSession(h.Context(), &v1.CreateSessionRequest{Spec: spec})
		s.wantCode(what, err, codes.ResourceExhausted)
		if err != nil && !strings.Contains(err.Error(), "this host's limit for "+what) {
			t.Errorf("the refusal does not name %s: %v", what, err)
		}
	}

	// The command waits for the VM, so the session is never idle before it.
	created, err := s.api.Sessions.CreateSession(h.Context(), &v1.CreateSessionRequest{NoWait: true})
	s.must(err)
	session := s.api.Session(created.Session.Id)
	out := s.sh(session, "start=$(date +%s%N); dd if=/dev/zero of=file bs=256K count=72 oflag=direct status=none && echo $(($(date +%s%N) - start))ns")
	took, err := time.ParseDuration(strings.TrimSpace(out))
	s.must(err)
	// A second's worth may pass at once, or two on Firecracker, which refills its bucket only when that is empty, and
	// a request may overdraw what is left. A slow machine only makes it take longer.
	if took < map[string]time.Duration{"qemu": 3 * time.Second, "firecracker": 2 * time.Second}[harness.VMM()] {
		t.Errorf("18 MiB at 4 MiB a second took %v", took)
	}

	s.must(session.Follow(h.Context(), 0, func(*v1.Event) error { return nil }))
	s.wantState(session, v1.SessionState_SESSION_STATE_ENDED, "idle")
	h.AssertClean(s.Process)
	s.Restart() // which sweeps at once
	h.Eventually("the journal's retention to pass", func() bool {
		return strings.Contains(h.Run("session", "events", session.ID).Stderr, "there is no session")
	})
}

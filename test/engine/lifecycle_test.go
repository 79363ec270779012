package engine_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/session"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestDeadVMIsReplacedAndItsCallIsNotRetried(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	s := h.create(nil)
	crash := []string{"sh", "-c", "echo ran >> /workspace/log; sync; echo c > /proc/sysrq-trigger"}
	for range 2 {
		_, _, err := attach(t.Context(), s, "crash", crash...)
		wantCode(t, err, codes.Aborted, "outcome is unknown")
	}
	if got := sh(t, s, "cat /workspace/log"); got != "ran" || s.Info().Generation != 2 {
		t.Errorf("generation %d's log is %q", s.Info().Generation, got)
	}
	var reason string
	for _, event := range must(h.Journal.Read(t.Context(), s.ID(), 0, 100)) {
		if change := event.GetStateChanged(); change.GetState() == stopped {
			reason = change.Reason
		}
	}
	if !strings.Contains(reason, "panic") {
		t.Errorf("the journal gives the death as %q", reason)
	}
	h.wantOnly()
}

func TestTimeouts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	second := durationpb.New(time.Second)
	short, idle := h.create(&v1.SessionSpec{Lifetime: second}), h.create(&v1.SessionSpec{IdleTimeout: second})
	napper := must(h.Create(t.Context(), operator, &v1.CreateSessionRequest{NoWait: true, Spec: &v1.SessionSpec{IdleTimeout: second, PauseWhenIdle: true}}))
	sh(t, napper, "sleep 2; echo awake > /run/m")
	for s, reason := range map[*session.Session]string{short: "lifetime", idle: "idle"} {
		if h.awaitState(s, ended); !strings.Contains(s.Info().Reason, reason) {
			t.Errorf("ended because %q, want %s", s.Info().Reason, reason)
		}
	}
	h.awaitState(napper, paused)
	if got := sh(t, napper, "cat /run/m"); got != "awake" {
		t.Errorf("the woken session holds %q", got)
	}
	check(napper.Kill(t.Context(), "done"))

	late := h.create(nil)
	check(late.Extend(t.Context(), 2*time.Second))
	expires := late.Info().ExpireTime.AsTime()
	h.stop()
	time.Sleep(time.Until(expires))
	h.Retention = time.Nanosecond
	h.start()
	h.wantOnly()
	h.await("the retention to pass", func() bool { return len(h.column("SELECT session FROM events")) == 0 })
}

func TestIdempotencyAdmissionAndPaging(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(c *session.Config) { c.Limits.MemoryBytes = 400 << 20 })
	req := &v1.CreateSessionRequest{IdempotencyKey: "k", Spec: &v1.SessionSpec{Labels: map[string]string{"a": "1"}}}
	ids := make(chan string)
	for range 3 {
		go func() { ids <- must(h.Create(t.Context(), operator, req)).ID() }()
	}
	first := <-ids
	if second, third := <-ids, <-ids; second != first || third != first {
		t.Fatal("one key made two sessions")
	}
	_, err := h.Create(t.Context(), operator, &v1.CreateSessionRequest{IdempotencyKey: "k"})
	wantCode(t, err, codes.AlreadyExists, first)
	second := h.create(nil).ID()
	_, err = h.Create(t.Context(), operator, &v1.CreateSessionRequest{})
	wantCode(t, err, codes.ResourceExhausted, "limit for memory is 400 MiB")
	_, err = h.Get(t.Context(), "other", first)
	wantCode(t, err, codes.NotFound, first)

	page := must(session.List(t.Context(), h.Store, "default", &v1.ListSessionsRequest{PageSize: 1}))
	rest := must(session.List(t.Context(), h.Store, "default", &v1.ListSessionsRequest{PageSize: 1, PageToken: page.NextPageToken}))
	labelled := must(session.List(t.Context(), h.Store, "default", &v1.ListSessionsRequest{Labels: req.Spec.Labels}))
	if page.Sessions[0].Id != first || rest.Sessions[0].Id != second || rest.NextPageToken != "" || len(labelled.Sessions) != 1 {
		t.Errorf("the pages are %v, %v and %v", page, rest, labelled)
	}
}

func TestApprovalScopes(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	s := h.create(&v1.SessionSpec{ApprovalTimeout: durationpb.New(time.Hour)})
	about := &v1.Approval{Host: "a.example.com", Port: 443}
	askAndAnswer := func(allow bool, scope v1.ApprovalScope) bool {
		outcome := make(chan bool)
		go func() { outcome <- s.Ask(t.Context(), about) }()
		h.await("the question", func() bool { return len(h.Approvals("default", s.ID())) == 1 })
		answer := &v1.ApprovalAnswer{ApprovalId: h.Approvals("", "")[0].Id, Allow: allow, Scope: scope}
		wantCode(t, h.Answer(t.Context(), "other", answer), codes.NotFound, "no approval")
		check(h.Answer(t.Context(), "default", answer))
		return <-outcome
	}
	for _, allow := range []bool{true, false} {
		call := s.BeginCall("call")
		if askAndAnswer(allow, v1.ApprovalScope_APPROVAL_SCOPE_CALL) != allow || s.Ask(t.Context(), about) != allow {
			t.Errorf("the answer %v did not hold for its call", allow)
		}
		call.End()
	}
	if !askAndAnswer(true, v1.ApprovalScope_APPROVAL_SCOPE_SESSION) {
		t.Error("an approval was a denial")
	}
	h.stop()
	h.start()
	if !h.get(s.ID()).Ask(t.Context(), about) {
		t.Error("a grant for the session did not survive a restart")
	}
	for _, timeout := range []time.Duration{0, time.Millisecond} {
		if h.create(&v1.SessionSpec{ApprovalTimeout: durationpb.New(timeout)}).Ask(t.Context(), about) {
			t.Errorf("silence for %v was an approval", timeout)
		}
	}
}

func TestOnlyAnEmulatedKernelAvoidsCmpxchg16b(t *testing.T) {
	if harness.VMM() != "qemu" {
		t.Skip("the fault is QEMU's")
	}
	t.Parallel()
	s := newHost(t).create(nil)
	// The loader asks the processor itself, and x86-64-v2 needs the instruction.
	got := sh(t, s, "grep -cw cx16 /proc/cpuinfo; /lib64/ld-linux-x86-64.so.2 --help | grep -c 'v2 (supported'")
	if got != "0\n1" {
		t.Errorf("the kernel's and the programs' counts are %q", got)
	}
}

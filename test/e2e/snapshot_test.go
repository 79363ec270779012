package e2e

import (
	"crypto/rand"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/must"
	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

const (
	// The database keeps its one row in a variable, so only its process has it.
	startDatabase = `mkfifo /tmp/ask /tmp/answer
(while read new < /tmp/ask; do row=${new:-$row}; echo "row $row" > /tmp/answer; done) > /dev/null 2>&1 &
echo $! > /tmp/database`
	readProject = "cat project/main.py; kill -0 $(cat /tmp/database) && echo > /tmp/ask && cat /tmp/answer"
	advice      = "Delete nothing."
)

// carelessAgent destroys its work at step 5 and then thinks for ever, unless it has had advice.
func carelessAgent(r modelserver.Request) modelserver.Reply {
	turns := []modelserver.Reply{
		shellTurn("mkdir project; echo 'print(42)' > project/main.py"),
		shellTurn(startDatabase),
		shellTurn("echo 1701 > /tmp/ask; cat /tmp/answer"),
		shellTurn("curl -sS http://docs.example.com/"),
		shellTurn("rm -rf project; kill $(cat /tmp/database)"),
		{Text: "Oh.", Hold: make(chan struct{})},
	}
	if slices.Contains(r.Texts, advice) {
		turns = append(turns[:4],
			shellTurn("od -An -N16 -tx /dev/urandom", readProject, "curl -sS http://docs.example.com/"), modelserver.Reply{Text: "Done."},
			shellTurn("echo approved >> count", "cat count"), modelserver.Reply{Text: "Done again."})
	}
	return modelserver.ByTurn(turns...)(r)
}

func TestRewindUndoesAnAgentsDamage(t *testing.T) {
	t.Parallel()
	h := harness.NewWithReflinks(t)
	model := serveModel(t, h, carelessAgent)
	docs := h.ServeWorld(harness.Text("the manual"), "docs.example.com")
	s := serveOn(t, h)
	h.WriteFile("empty/.keep", "")
	id := s.id("session", "create", "--workspace", "empty", "--allow", "docs.example.com", "--allow-private", sealed.Range)
	session := s.api.Session(id)
	watch := h.Start("session", "watch")

	task := h.Start("session", "task", id, "--model", "anthropic:test", "--snapshot-steps", "Build it")
	task.WaitFor("saved step 5")
	h.MustRun("session", "policy", id, "--policy", h.WriteFile("narrow.yaml", `{version: 1, tools: {ask: [{tool: bash, match: "echo approved*"}]}}`))
	exec := h.Start("session", "exec", id, "--", "sh", "-c", "echo began; sleep 1000")
	exec.WaitFor("began")

	// Both the rewind and the task's own command follow the run to its end.
	var entropy []string
	rewind := func(flags ...string) {
		t.Helper()
		wantText(t, h.MustRun(append([]string{"session", "rewind", id, "--step", "4", "-m", advice}, flags...)...), "Done.")
		results := modelWasTold(t, model, "No output", "", "row 1701", "the manual", "", "print(42)\nrow 1701\n", "refused docs.example.com")
		entropy = append(entropy, results[4].Output)
	}
	rewind("--request-id", "once")
	r := task.Wait()
	wantText(t, r.Stdout, "Done.")
	if !regexp.MustCompile(`(?s)the manual.*saved step 4 .*\$ rm -rf.*saved step 5 .*rewound to step 4 .*row 1701`).MatchString(r.Stderr) {
		t.Errorf("the task's steps are out of order: %s", r)
	}
	wantExit(t, exec.Wait(), 125, "rewound")
	watch.WaitFor("rewound")
	watch.Signal(os.Kill)
	rewind("--request-id", "once")
	damaged := must.Get(s.api.ListSnapshots(h.Context(), &v1.ListSnapshotsRequest{SessionId: id}))(t)[5]

	// Forward to the damage, and back once more.
	wantText(t, h.MustRun("session", "rewind", id, damaged.Id, "--hold"), "")
	wantText(t, s.sh(session, "ls"), "")
	rewind()
	if entropy[0] != entropy[1] || entropy[0] == entropy[2] || len(docs.Requests()) != 1 {
		t.Errorf("a rewind, its repeat and another drew %q, and the server saw %v", entropy, docs.Requests())
	}
	wantText(t, patchLines(h.MustRun("session", "diff", id)), "project/main.py: +print(42)")
	if events := h.MustRun("session", "events", id); !strings.Contains(events, "rm -rf") || strings.Count(events, " rewound to step") != 3 {
		t.Errorf("the journal is:\n%s", events)
	}
	if list := h.MustRun("session", "snapshots", id); !regexp.MustCompile(`(?s) 4  .* 5 \(undone\) .* 5 \(undone\) .* 5  `).MatchString(list) {
		t.Errorf("the snapshots are:\n%s", list)
	}
	if replay := h.MustRun("session", "events", "--replay", id); strings.Contains(replay, "rm -rf") || strings.Count(replay, "urandom") != 1 {
		t.Errorf("the replay has steps that were undone:\n%s", replay)
	}

	s.forkAtAnApproval(t, id, model)
	s.keepAndCharge(t, id)
	h.AssertClean(s.Process)
}

// id runs a command that prints one.
func (s *served) id(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.h.MustRun(args...))
}

// forkAtAnApproval gives a session and its fork different answers.
func (s *served) forkAtAnApproval(t *testing.T, id string, model *modelserver.Server) {
	b := brainHost{Host: s.h, t: t, events: s.api.Events, approvals: s.api.Approvals}
	send := s.h.Start("session", "send", id, "Count")
	asked := b.question()
	b.id = s.id("session", "fork", id, "--label", "try=second")
	wantText(t, s.h.MustRun("session", "list", "-q", "--label", "try=second"), b.id)

	told := []string{"", "", "", "", "", "", ""}
	s.h.MustRun("approval", "deny", asked)
	wantText(t, send.Wait().Stdout, "Done again.")
	modelWasTold(t, model, append(told, "approval", "No such file")...)

	offset := uint64(len(journaled(s, s.api.Session(b.id), func(e *v1.Event) *v1.Event { return e })))
	s.h.MustRun("approval", "allow", b.question())
	b.finishes(offset)
	modelWasTold(t, model, append(told, "No output", "approved\n")...)
	s.h.MustRun("session", "kill", b.id)
}

// keepAndCharge ends the session, and checks who can use the snapshot that outlives it.
func (s *served) keepAndCharge(t *testing.T, id string) {
	h := s.h
	kept := s.id("session", "snapshot", id, "--name", "kept")
	h.MustRun("tenant", "create", "stranger")
	for args, want := range map[string]string{
		"session snapshot ID --name kept":                 "already",
		"session snapshot ID --name SNAP":                 "63 letters",
		"session snapshot ID --name \x1b[2J":              `\x1b[2J`,
		"session snapshot ID --name=":                     "write a name",
		"session rewind ID":                               "either a snapshot or --step",
		"session rewind ID kept --step 1":                 "either a snapshot or --step",
		"session rewind ID --step 99":                     "no snapshot of step 99",
		"session rewind ID kept --hold -m hello":          "hold",
		"session fork ID --from nothing":                  `no snapshot "nothing"`,
		"session create --from=":                          "write a name",
		"session create --from kept --memory 1G":          "512 MiB of memory",
		"session create --from kept --workspace empty":    "over the snapshot's files",
		"session create --from kept --tenant stranger":    "no snapshot",
		"session create --from SNAP --tenant stranger":    "no snapshot",
		"snapshot rm SNAP kept --tenant stranger":         "no snapshot",
		"session snapshots ID --tenant stranger":          "no session",
		"session rewind ID SNAP --hold --tenant stranger": "no session",
	} {
		wantExit(t, h.Run(strings.Fields(strings.NewReplacer("ID", id, "SNAP", kept).Replace(args))...), 125, want)
	}
	wantText(t, h.MustRun("snapshot", "list", "-q", "--tenant", "stranger"), "")

	bound := h.For(t)
	bound.Env = append(bound.Env, "GLOVEBOX_API_KEY="+s.key("--session", id))
	wantExit(t, bound.Run("session", "snapshot", id, "--name", "mine"), 125, "leave the name out")
	wantExit(t, bound.Run("snapshot", "rm", "kept"), 125, "belongs to the whole tenant")
	wantExit(t, bound.Run("session", "create", "--from", "kept"), 125, "alone")
	bound.MustRun("snapshot", "rm", strings.Fields(bound.MustRun("snapshot", "list", "-q"))[0])

	s.wantSnapshotsCharged()
	h.MustRun("session", "kill", id)
	if !harness.InFleet() { // where every command needs a replica
		s.Stop()
	}
	wantText(t, h.MustRun("snapshot", "list", "-q"), kept)
	s.Restart()
	s.wantSnapshotsCharged()
	heir := s.id("session", "create", "--from", "kept")
	h.MustRun("snapshot", "rm", "kept")
	s.wantSnapshotsCharged()
	wantText(t, s.sh(s.api.Session(heir), readProject), "print(42)\nrow 1701")
	wantText(t, patchLines(h.MustRun("session", "diff", heir)), "project/main.py: +print(42)")
	h.MustRun("session", "kill", heir)
}

// wantSnapshotsCharged compares the usage with the sizes that the list gives.
func (s *served) wantSnapshotsCharged() {
	s.t.Helper()
	var listed, disks uint64
	for _, snapshot := range must.Get(s.api.ListSnapshots(s.h.Context(), &v1.ListSnapshotsRequest{}))(s.t) {
		listed += snapshot.SizeBytes
	}
	for _, session := range must.Get(s.api.ListSessions(s.h.Context(), &v1.ListSessionsRequest{}))(s.t) {
		disks += session.Spec.DiskBytes
	}
	if used := must.Get(s.api.Server.GetUsage(s.h.Context(), &v1.GetUsageRequest{}))(s.t).Usage; used.SnapshotBytes != listed || used.DiskBytes != disks+listed {
		s.t.Errorf("the snapshots have %d bytes and the disks %d, and the usage is %v", listed, disks, used)
	}
}

func TestDeletingATenantFreesItsSnapshots(t *testing.T) {
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip("a new tenant costs a boot: set GLOVEBOX_TEST_LONG=1")
	}
	t.Parallel()
	s, tenant := newServed(t), strings.ToLower(rand.Text())
	s.h.MustRun("tenant", "create", tenant)
	id := s.id("session", "create", "--tenant", tenant, "--memory", "160M")
	s.h.MustRun("session", "snapshot", id, "--name", "kept", "--tenant", tenant)
	s.h.MustRun("session", "kill", id, "--tenant", tenant)
	s.h.MustRun("tenant", "delete", tenant)
	s.h.AssertClean(s.Process)

	s.h.MustRun("tenant", "create", tenant)
	wantText(t, s.h.MustRun("snapshot", "list", "-q", "--tenant", tenant), "")
	if usage := s.h.MustRun("usage", "--tenant", tenant); !regexp.MustCompile(`(?m)^snapshots +0 B `).MatchString(usage) {
		t.Errorf("a new tenant of that name uses:\n%s", usage)
	}
}

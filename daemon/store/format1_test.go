package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestFormat1JournalsAreCountedIndexedAndFreed(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	path := filepath.Join(dir, FileName)
	old := must.Get(connect(path, 1, "_pragma=journal_mode(WAL)"))(t)
	defer old.Close()
	for _, name := range must.Get(fs.Glob(schema, "schema/1_*"))(t) {
		must.Get(old.Exec(string(must.Get(fs.ReadFile(schema, name))(t))))(t)
	}
	must.Get(old.Exec(`PRAGMA user_version = 1; INSERT INTO sessions (id, tenant, owner, state, info, detail)
		VALUES ('s', 'acme', '', 5, x'', '{}'), ('fork', 'acme', '', 5, x'', '{}');
		INSERT INTO events VALUES ('damaged', 0, 12, x'ff')`))(t)
	must.Get(old.Exec("INSERT INTO tenants VALUES ('acme', ?)", must.Get(proto.Marshal(&v1.Tenant{PolicyCeiling: "version: 1\n\x1a"}))(t)))(t)
	var written []*v1.Event
	writeAsRelease := func(steps ...*v1.AgentEvent) {
		for _, step := range steps {
			event := &v1.Event{Time: timestamppb.Now(), Kind: &v1.Event_Agent{Agent: step}}
			must.Get(old.Exec("INSERT INTO events (session, position, kind, body) VALUES ('s', ?1, 12, ?2), ('fork', ?1, 12, ?2)", len(written), must.Get(proto.Marshal(event))(t)))(t)
			event.Offset = uint64(len(written))
			written = append(written, event)
		}
	}
	message := &v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: "go"}}}
	end := &v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{RunEnded: &v1.RunEnded{}}}
	writeAsRelease(
		&v1.AgentEvent{Step: &v1.AgentEvent_TaskStarted{TaskStarted: &v1.TaskStarted{}}}, message,
		&v1.AgentEvent{External: true, Checkpoint: &v1.Checkpoint{Generation: 7}, Step: &v1.AgentEvent_ToolStarted{ToolStarted: &v1.ToolCall{Id: "mine", Input: strings.Repeat("x", 1<<20)}}},
		&v1.AgentEvent{External: true, Step: &v1.AgentEvent_ToolResult{ToolResult: &v1.ToolResult{CallId: "mine"}}},
		end, message)

	s := must.Get(Open(ctx, dir))(t)
	stored := must.Get(queryValue[uint64](ctx, s.read, "SELECT sum(length(body) + 128) FROM events WHERE session != 'damaged'"))(t)
	if used, _, err := s.JournalUsage(ctx, "acme"); err != nil || used != stored {
		t.Errorf("%d bytes are counted and %d stored: %v", used, stored, err)
	}
	if !must.Get(s.RunIsOpen(ctx, "s"))(t) || must.Get(s.TaskOffset(ctx, Timeline{"s", []Span{{0, Now}}}))(t) != 0 ||
		must.Get(s.LastCallGeneration(ctx, "s", Now))(t) != 7 || len(must.Get(s.ExternalCall(ctx, "s", "mine"))(t)) != 2 {
		t.Error("the old steps are not found by their columns")
	}
	if ceiling := must.Get(s.Tenant(ctx, "acme"))(t).PolicyCeiling; ceiling != "version: 1\n" {
		t.Errorf("the ceiling is %q", ceiling)
	}
	must.Do(t, s.Close())

	// The release's daemon is still running.
	writeAsRelease(end)
	must.Do(t, old.Close())
	s = must.Get(Open(ctx, dir))(t)
	defer s.Close()
	if left := must.Get(queryValue[int](ctx, s.read, "SELECT count(*) "+unindexedSteps))(t); left != 0 {
		t.Errorf("%d steps are left for every later open to read", left)
	}
	runs := map[string]string{"": "-"}
	for _, session := range []string{"s", "fork"} {
		events, err := s.Events(ctx, EventQuery{Session: session, Limit: 100, Bytes: 1 << 30})
		must.Do(t, err)
		pattern := ""
		for i, event := range events {
			id := event.GetAgent().GetRunId()
			if runs[id] == "" {
				runs[id] = string(rune('0' + len(runs)))
			}
			pattern += runs[id]
			if event.GetAgent().RunId = ""; !proto.Equal(event, written[i]) {
				t.Errorf("event %d of %s has changed", i, session)
			}
		}
		if pattern != "11--122" {
			t.Errorf("the runs of %s are %s", session, pattern)
		}
	}

	must.Do(t, s.Write(ctx, func(tx *Tx) error { return tx.DeleteTenant("acme") }))
	must.Do(t, s.PurgeJournals(ctx))
	if size := must.Get(os.Stat(path))(t).Size(); size > 512<<10 {
		t.Errorf("the file still has %d bytes", size)
	}
}

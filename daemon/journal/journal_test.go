package journal

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

func open(t *testing.T, dir string) *Journal {
	t.Helper()
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	j := New(s, hclog.NewNullLogger())
	t.Cleanup(func() { j.Flush(); s.Close() })
	return j
}

func notice(text string) *v1.Event {
	return &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: text}}}}
}

func end() *v1.Event {
	return &v1.Event{Kind: &v1.Event_StateChanged{StateChanged: &v1.StateChanged{State: v1.SessionState_SESSION_STATE_ENDED}}}
}

func all(t *testing.T, j *Journal, session string) (events []*v1.Event) {
	t.Helper()
	for {
		page, err := j.Read(t.Context(), session, uint64(len(events)), 1000)
		if err != nil {
			t.Fatal(err)
		}
		if len(page) == 0 {
			return events
		}
		events = append(events, page...)
	}
}

func TestFollowerSeesEveryWriterInOneOrder(t *testing.T) {
	dir := t.TempDir()
	j, other := open(t, dir), open(t, dir)
	var seen []*v1.Event
	followed := make(chan error)
	go func() {
		followed <- j.Follow(t.Context(), Query{Session: "s", Limit: 7}, func(p Page) error { seen = append(seen, p.Events...); return nil })
	}()
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			to := []*Journal{j, other}[w%2]
			for i := 0; i < 20; i += 2 {
				to.Post("s", nil, notice(fmt.Sprint(w, i)))
				if err := to.Append(t.Context(), "s", notice(fmt.Sprint(w, i+1))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if err := errors.Join(j.Append(t.Context(), "s", end()), <-followed); err != nil || len(seen) != 81 {
		t.Fatalf("followed %d events: %v", len(seen), err)
	}
	next := map[int]int{}
	for offset, e := range seen[:80] {
		var w, i int
		if _, err := fmt.Sscan(e.GetAgent().GetNotice(), &w, &i); err != nil || e.Offset != uint64(offset) || i != next[w] {
			t.Fatalf("event %d is %v", offset, e)
		}
		next[w]++
	}
	if err := j.Follow(t.Context(), Query{Session: "s", Offset: 1<<63 + 5, Limit: 7}, func(Page) error { return errors.New("an event") }); err != nil {
		t.Errorf("following past the end of an ended log: %v", err)
	}
}

func TestOneBadEntryDoesNotFailItsGroup(t *testing.T) {
	j := open(t, t.TempDir())
	j.Post("s", nil, notice("first"))
	j.Post("s", nil, notice("not UTF-8 \xff"))
	refused := errors.New("refused")
	err := j.Commit(t.Context(), "s", func(tx *store.Tx) error { return errors.Join(tx.PutTenant(&v1.Tenant{Name: "undone"}), refused) }, notice("dropped"))
	if !errors.Is(err, refused) {
		t.Fatalf("Commit = %v", err)
	}
	if events := all(t, j, "s"); len(events) != 1 || events[0].GetAgent().GetNotice() != "first" {
		t.Errorf("the log holds %v", events)
	}
	if _, err := j.store.Tenant(t.Context(), "undone"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("the refused change was kept: %v", err)
	}
}

func TestPagesAreBoundedInBytes(t *testing.T) {
	j := open(t, t.TempDir())
	big := strings.Repeat("x", pageBytes*2/3)
	if err := j.Append(t.Context(), "s", notice(big), notice(big), end()); err != nil {
		t.Fatal(err)
	}
	if page, err := j.Read(t.Context(), "s", 0, 100); err != nil || len(page) != 1 {
		t.Errorf("a page of %d events: %v", len(page), err)
	}
}

func TestAListCanStartNearTheEnd(t *testing.T) {
	j := open(t, t.TempDir())
	if err := j.Append(t.Context(), "s", notice("0"), notice("1"), end(), notice("3"), end()); err != nil {
		t.Fatal(err)
	}
	for want, q := range map[string]Query{
		"[3 4]":       {Last: 2},
		"[1 3]":       {Last: 2, Kinds: []string{"agent"}},
		"[2 3 4]":     {Last: 3, Kinds: []string{"agent", "state_changed"}},
		"[4]":         {Last: 3, Offset: 4},
		"[0 1 2 3 4]": {Last: 9},
		"[]":          {Last: 1, Kinds: []string{"network"}},
	} {
		q.Session, q.Limit = "s", 10
		page, err := j.List(t.Context(), q)
		var offsets []uint64
		for _, event := range page.Events {
			offsets = append(offsets, event.Offset)
		}
		if fmt.Sprint(offsets) != want || err != nil {
			t.Errorf("%+v gave %v, %v, want %s", q, offsets, err, want)
		}
	}
}

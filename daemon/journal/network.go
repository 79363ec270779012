package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// NetworkQuota is how many allowed, how many denied and how many opened
	// network events a session's log holds. They are counted apart, so that a
	// flood of allowed requests cannot hide a denial.
	NetworkQuota = 100_000
	// maxUnwritten bounds the memory that a guest's flood takes.
	maxUnwritten = 4096
	maxText      = 1024
)

// NetworkLog takes one session's network events, which the guest can flood.
// Its methods never block on the disk, and cut an event's text, in place, to
// valid UTF-8 of bounded size.
type NetworkLog struct {
	journal *Journal
	session string

	mu sync.Mutex // guards the fields below
	// left and hostBytesLeft are by whether the event was allowed.
	left, hostBytesLeft map[bool]int
	opensLeft           int
	// unwritten and unwrittenOpens are bounded apart, so that neither crowds out the other.
	unwritten, unwrittenOpens int
	summary                   *summary
	timer                     *time.Timer
}

// Network returns the log for a new session.
func (j *Journal) Network(session string) *NetworkLog {
	l := &NetworkLog{journal: j, session: session}
	l.charge(0, 0, 0)
	return l
}

// Recount charges the log so far to the quotas, so that a restart does not renew them.
func (l *NetworkLog) Recount(ctx context.Context) error {
	records := l.journal.store
	stored, storedErr := records.NextOffset(ctx, l.session)
	opens, _, opensErr := records.EventTotals(ctx, l.session, store.KindOf(&v1.Event{Kind: &v1.Event_NetworkOpened{}}))
	_, summaryBytes, err := records.EventTotals(ctx, l.session, store.KindOf(&v1.Event{Kind: &v1.Event_NetworkSummary{}}))
	if err := errors.Join(storedErr, opensErr, err); err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	l.charge(int(stored)-opens, opens, summaryBytes)
	return nil
}

// charge sets what is left of the quotas. What is stored is not told apart by
// verdict, so it is taken from the allowed half first.
func (l *NetworkLog) charge(events, opens, summaryBytes int) {
	halves := func(quota, used int) map[bool]int {
		return map[bool]int{true: quota - used, false: min(quota, 2*quota-used)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.left, l.hostBytesLeft, l.opensLeft = halves(NetworkQuota, events), halves(hostBytesQuota, summaryBytes), NetworkQuota-opens
}

// Record stores the event soon, or counts it in a summary.
func (l *NetworkLog) Record(event *v1.NetworkEvent, callIDs []string) { l.record(event, callIDs, nil) }

func (l *NetworkLog) record(event *v1.NetworkEvent, callIDs []string, complete func()) {
	clipText(event)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.left[event.Allowed] <= 0 || l.unwritten >= maxUnwritten {
		l.count(event)
		return
	}
	l.left[event.Allowed]--
	l.unwritten++
	l.journal.enqueue(&entry{
		session:  l.session,
		events:   []*v1.Event{{CallIds: callIDs, Kind: &v1.Event_Network{Network: event}}},
		complete: complete,
		settled: func(err error) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.unwritten--
			if err != nil {
				l.count(event)
			}
		},
	})
}

// Open stores soon that a connection or request has opened, or names its host
// in a summary. end takes Record's place for its outcome. If that comes before
// the commit, only the outcome is stored, so a short request costs one row.
func (l *NetworkLog) Open(event *v1.NetworkEvent, callIDs []string) (end func(*v1.NetworkEvent, []string)) {
	clipText(event)
	l.mu.Lock()
	defer l.mu.Unlock()
	// Past the quota of allowed events, a stored opening would never get its end.
	if l.opensLeft <= 0 || l.left[true] <= 0 || l.unwrittenOpens >= maxUnwritten {
		l.summaryOf(event)
		return l.Record
	}
	l.opensLeft--
	l.unwrittenOpens++
	opened := &v1.Event{CallIds: callIDs, Kind: &v1.Event_NetworkOpened{NetworkOpened: event}}
	e := &entry{session: l.session, events: []*v1.Event{opened}, settled: func(err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unwrittenOpens--
		if err != nil {
			l.summaryOf(event)
		}
	}}
	l.journal.enqueue(e)
	return func(outcome *v1.NetworkEvent, callIDs []string) {
		if l.withdrawOpen(e) {
			l.Record(outcome, callIDs)
			return
		}
		l.record(outcome, callIDs, func() {
			if e.err == nil {
				outcome.OpenedOffset = &opened.Offset
			}
		})
	}
}

func (l *NetworkLog) withdrawOpen(e *entry) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.journal.withdraw(e) {
		return false
	}
	l.opensLeft++
	l.unwrittenOpens--
	return true
}

func clipText(event *v1.NetworkEvent) {
	for _, text := range []*string{&event.Host, &event.Method, &event.Path, &event.Rule, &event.Explanation} {
		*text = strings.ToValidUTF8((*text)[:min(len(*text), maxText)], "\uFFFD")
	}
}

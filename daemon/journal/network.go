package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// NetworkQuota is how many allowed, how many denied and how many opened
	// network events a session's log holds. They are counted apart, so that a
	// flood of allowed requests cannot hide a denial.
	NetworkQuota = 100_000
	// maxUnwritten bounds the memory that a guest's flood takes.
	maxUnwritten = 4096
	// maxOpenings bounds the stored openings that await their ends.
	maxOpenings = 16384
	maxText     = 1024
)

// NetworkLog takes one session's network events, which the guest can flood.
// Record and Open never block on the disk, and cut an event's text, in place, to
// valid UTF-8 of bounded size.
//
// Each event has a sequence, which must rise. It is stored with the event, so
// that after a crash the gateway can be asked for exactly those that are missing.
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
	// full is what CheckRoom last found. Refusals are then only counted.
	full bool
	// sequence is the last event's, and settled that of the last whose commit is over.
	sequence, settled uint64
	// openings are those that await their ends, by sequence.
	openings map[uint64]*entry
}

// Network returns the log for a new session.
func (j *Journal) Network(session string) *NetworkLog {
	l := &NetworkLog{journal: j, session: session, openings: map[uint64]*entry{}}
	l.charge(0, 0, 0)
	return l
}

// Recount charges the log so far to the quotas, so that a restart does not renew
// them, and finds where the gateway's events stand.
func (l *NetworkLog) Recount(ctx context.Context) error {
	records := l.journal.store
	stored, storedErr := records.NextOffset(ctx, l.session)
	opens, _, opensErr := records.EventTotals(ctx, l.session, store.KindOf(&v1.Event{Kind: &v1.Event_NetworkOpened{}}))
	_, summaryBytes, err := records.EventTotals(ctx, l.session, store.KindOf(&v1.Event{Kind: &v1.Event_NetworkSummary{}}))
	if err := errors.Join(storedErr, opensErr, err); err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	l.charge(int(stored)-opens, opens, summaryBytes)
	position, err := l.journal.store.GatewayPosition(ctx, l.session)
	if err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence, l.settled = position.Sequence, position.Sequence
	for sequence, offset := range position.Openings {
		l.openings[sequence] = &entry{session: l.session, events: []*v1.Event{{Offset: offset}}}
	}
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

// CheckRoom is the journal's, for the session's tenant.
func (l *NetworkLog) CheckRoom(ctx context.Context, tenant string) error {
	err := l.journal.CheckRoom(ctx, tenant)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.full = errors.Is(err, fault.JournalFull)
	return err
}

// Sequence returns that of the last event that was handed over.
func (l *NetworkLog) Sequence() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sequence
}

// Settled returns the sequence up to which every event is stored, or counted in a summary.
func (l *NetworkLog) Settled() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unwritten+l.unwrittenOpens == 0 {
		return l.sequence
	}
	return l.settled
}

// ForgetOpenings is for when their gateway has died, and will send no ends.
func (l *NetworkLog) ForgetOpenings() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.openings)
}

// Open stores soon that a connection or request has opened, or names its host
// in a summary.
func (l *NetworkLog) Open(sequence uint64, event *v1.NetworkEvent, callIDs []string) {
	clipText(event)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence = sequence
	// Past the quota of allowed events, a stored opening would never get its end.
	if l.opensLeft <= 0 || l.left[true] <= 0 || l.unwrittenOpens >= maxUnwritten || len(l.openings) >= maxOpenings {
		l.summaryOf(event)
		return
	}
	l.opensLeft--
	l.unwrittenOpens++
	l.openings[sequence] = l.newEntry(&v1.Event{CallIds: callIDs, Kind: &v1.Event_NetworkOpened{NetworkOpened: event}}, func(err error) {
		l.unwrittenOpens--
		if err != nil {
			delete(l.openings, sequence)
			l.summaryOf(event)
		}
	})
	l.journal.enqueue(l.openings[sequence])
}

// Record stores the event soon, or counts it in a summary. ends is the sequence
// of the opening whose outcome it is, or 0. An opening that has not been
// committed yet is dropped, so a short request costs one row.
func (l *NetworkLog) Record(sequence, ends uint64, event *v1.NetworkEvent, callIDs []string) {
	clipText(event)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence = sequence
	opening := l.openings[ends]
	if opening != nil && l.journal.withdraw(opening) {
		l.opensLeft++
		l.unwrittenOpens--
		delete(l.openings, ends)
		opening = nil
	}
	if l.left[event.Allowed] <= 0 || l.unwritten >= maxUnwritten || l.full && !event.Allowed && opening == nil {
		delete(l.openings, ends)
		l.count(event)
		return
	}
	l.left[event.Allowed]--
	l.unwritten++
	e := l.newEntry(&v1.Event{CallIds: callIDs, Kind: &v1.Event_Network{Network: event}}, func(err error) {
		l.unwritten--
		delete(l.openings, ends)
		if err != nil {
			l.count(event)
		}
	})
	if opening != nil {
		e.complete = func() {
			if opening.err == nil {
				event.OpenedOffset = &opening.events[0].Offset
			}
		}
	}
	l.journal.enqueue(e)
}

// newEntry makes an entry that stores the current sequence with event. It needs
// l.mu, and settled is called with it.
func (l *NetworkLog) newEntry(event *v1.Event, settled func(error)) *entry {
	sequence := l.sequence
	return &entry{
		session:    l.session,
		events:     []*v1.Event{event},
		checkpoint: func(tx *store.Tx) error { return tx.SaveGatewayPosition(l.session, l.position(sequence)) },
		settled: func(err error) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.settled = sequence
			settled(err)
		},
	}
}

// position is called once the events up to sequence have their offsets.
func (l *NetworkLog) position(sequence uint64) store.GatewayPosition {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := store.GatewayPosition{Sequence: sequence, Openings: map[uint64]uint64{}}
	for opened, e := range l.openings {
		if opened <= sequence {
			p.Openings[opened] = e.events[0].Offset
		}
	}
	return p
}

func clipText(event *v1.NetworkEvent) {
	for _, field := range []*string{&event.Host, &event.Method, &event.Path, &event.Rule, &event.Code, &event.Explanation} {
		*field = text.Clip(*field, maxText)
	}
}

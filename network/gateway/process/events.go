package process

import (
	"context"
	"slices"
	"sort"
	"time"

	"glovebox/internal/text"
	"glovebox/network/gateway"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

const (
	// maxBacklog is how many events may await the engine's disk before new
	// decisions wait. What is open may still add its end, so none is dropped.
	maxBacklog = 16384
	// sendDelay lets events share a write, and a short request cost one event.
	sendDelay = 10 * time.Millisecond
	// flushTimeout bounds how long a slow engine holds a refusal back from the guest.
	flushTimeout = 2 * time.Second
	maxRule      = 1024
)

// backlog keeps events, in order, until an engine has stored them.
type backlog struct {
	events   []*gatewayv1.Event
	sequence uint64
	// taken is the last sequence that any engine may have seen.
	taken uint64
	// due is set while a write is scheduled.
	due bool
}

// after returns the index of the first event past sequence.
func (b *backlog) after(sequence uint64) int {
	return sort.Search(len(b.events), func(i int) bool { return b.events[i].Sequence > sequence })
}

func (b *backlog) add(e *gatewayv1.Event) {
	if e.Ends > b.taken {
		// The end says all that the opening does.
		i := b.after(e.Ends)
		b.events, e.Ends = slices.Delete(b.events, i-1, i), 0
	}
	b.sequence++
	e.Sequence = b.sequence
	b.events = append(b.events, e)
}

// take returns the events past sequence, to be sent.
func (b *backlog) take(sequence uint64) []*gatewayv1.Event {
	b.taken, b.due = b.sequence, false
	return slices.Clone(b.events[b.after(sequence):])
}

func (b *backlog) drop(through uint64) {
	b.events = slices.Clone(b.events[b.after(min(through, b.taken)):])
}

func (p *process) Record(e gateway.Event) { p.record(e, false, 0) }

func (p *process) Open(e gateway.Event) func(gateway.Event) {
	opening := p.record(e, true, 0)
	return func(e gateway.Event) { p.record(e, false, opening) }
}

// record waits until the engine has a refusal, so that the call which caused it is told.
func (p *process) record(e gateway.Event, opening bool, ends uint64) (sequence uint64) {
	event := &gatewayv1.Event{
		Opening: opening, Ends: ends, Kind: int32(e.Kind), Allowed: e.Allowed, Host: e.Host, Port: uint32(e.Port),
		Method: e.Method, Path: e.Path, Status: uint32(e.Status), BytesSent: e.BytesSent, BytesReceived: e.BytesReceived,
		Rule: text.Clip(e.Rule, maxRule), Code: e.Code, Explanation: e.Explanation,
	}
	p.mu.Lock()
	p.backlog.add(event)
	l := p.link
	if l != nil && !p.backlog.due {
		p.backlog.due = true
		time.AfterFunc(sendDelay, l.wake)
	}
	p.mu.Unlock()
	if l != nil && e.Code != "" {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		p.callOn(ctx, l, &gatewayv1.Call{Kind: &gatewayv1.Call_Flush{Flush: true}})
	}
	return event.Sequence
}

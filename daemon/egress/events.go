package egress

import (
	"errors"
	"time"

	"glovebox/internal/termsafe"
	"glovebox/internal/wait"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// acknowledgeEvery is longer than the journal takes to commit.
	acknowledgeEvery = 200 * time.Millisecond
	// maxSkip keeps a gateway from using up the sequence, which its successors share.
	maxSkip = 1 << 32
)

// record journals an event that is not there yet.
func (l *link) record(e *gatewayv1.Event) error {
	log, owner := l.session.Log, l.session.Owner
	last := log.Sequence()
	if e.Sequence <= last {
		return nil
	}
	if _, known := v1.NetworkKind_name[e.Kind]; !known || e.Sequence-last > maxSkip {
		return errors.New("it sent an event that cannot be")
	}
	event := &v1.NetworkEvent{
		Kind: v1.NetworkKind(e.Kind), Allowed: e.Allowed, Host: termsafe.Line(e.Host), Port: e.Port,
		Method: termsafe.Line(e.Method), Path: termsafe.Line(e.Path), Status: e.Status,
		BytesSent: e.BytesSent, BytesReceived: e.BytesReceived,
		Rule: termsafe.Line(e.Rule), Code: termsafe.Line(e.Code), Explanation: termsafe.Line(e.Explanation),
	}
	defer signal(l.recorded)
	if e.Opening {
		log.Open(e.Sequence, event, owner.CallIDs())
		return nil
	}
	if log.Record(e.Sequence, e.Ends, event, owner.CallIDs()); !e.Allowed || e.Code != "" {
		owner.Refused(event)
	}
	return nil
}

// acknowledge tells the gateway which events it need not keep.
func (l *link) acknowledge() {
	log := l.session.Log
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.recorded:
		}
		// This keeps the log's own knowledge of the quota fresh.
		_ = log.CheckRoom(l.ctx, l.session.Tenant)
		if wait.Sleep(l.ctx, acknowledgeEvery) != nil {
			return
		}
		stored := log.Settled()
		if l.send(&gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_Stored{Stored: stored}}); stored < log.Sequence() {
			signal(l.recorded)
		}
	}
}

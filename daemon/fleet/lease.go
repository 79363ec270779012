// Package fleet is what joins daemons into one: their keys, leases and knowledge of each other,
// the choice of a host, and the chores of the replica that leads. It holds no consensus of its
// own. Whatever two members must agree on is a transaction in the store.
package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/store"
	"glovebox/internal/boottime"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// renewals is how many fall within one lease, at the least.
	renewals = 10
	// maxReportAge bounds how old replicas' knowledge of a host's load is.
	maxReportAge = 3 * time.Second
	// leasePoll bounds how late the lease's end is noticed. A timer would stand still with a suspended machine.
	leasePoll = 100 * time.Millisecond
)

// Lease is a member's right to act. It is counted on the member's own clock, from before
// each request, so that it always runs out here before it does in the store.
type Lease struct {
	store  *store.Store
	member store.Member
	term   string

	// renewing keeps reports in order, and guards report.
	renewing sync.Mutex
	report   func() *v1.Host

	mu      sync.Mutex // guards the fields below
	end     time.Duration
	renewed chan struct{}
}

// Join begins a lease, which Keep must follow.
func Join(ctx context.Context, s *store.Store, m store.Member) (*Lease, error) {
	asked := boottime.Now()
	term, err := s.Join(ctx, m)
	return &Lease{store: s, member: m, term: term, end: asked + m.Lease, renewed: make(chan struct{})}, err
}

// End returns when the lease runs out, by package boottime, and a channel that is closed at its next renewal.
func (l *Lease) End() (end time.Duration, renewed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end, l.renewed
}

// Holds reports whether the member may act now. Once false, it stays so.
func (l *Lease) Holds() bool {
	end, _ := l.End()
	return boottime.Now() < end
}

// Report makes the member ready, and has each renewal say what report returns. With nil it is not ready.
func (l *Lease) Report(ctx context.Context, report func() *v1.Host) error {
	l.renewing.Lock()
	l.report = report
	l.renewing.Unlock()
	return l.renew(ctx)
}

func (l *Lease) renew(ctx context.Context) error {
	l.renewing.Lock()
	defer l.renewing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, l.member.Lease/3)
	defer cancel()
	var report *v1.Host
	if l.report != nil {
		report = l.report()
	}
	asked := boottime.Now()
	err := l.store.Renew(ctx, l.member, l.term, report)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case errors.Is(err, store.ErrLeaseEnded):
		l.end = min(l.end, asked)
	case err == nil && boottime.Now() < l.end:
		l.end = asked + l.member.Lease
	default:
		return err
	}
	close(l.renewed)
	l.renewed = make(chan struct{})
	return err
}

// Keep renews the lease until ctx ends. It calls lost, without waiting for the store, if the lease runs out first.
func (l *Lease) Keep(ctx context.Context, logger hclog.Logger, lost func()) {
	ctx, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer stop()
	renewer.Go(func() {
		for wait.Sleep(ctx, min(l.member.Lease/renewals, maxReportAge)) == nil {
			if err := l.renew(ctx); err != nil && ctx.Err() == nil {
				logger.Warn("the lease was not renewed", "error", err)
			}
		}
	})
	for wait.Sleep(ctx, leasePoll) == nil {
		if !l.Holds() {
			stop()
			lost()
		}
	}
}

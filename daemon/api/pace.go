package api

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"glovebox/daemon/fault"
	"glovebox/internal/transport"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// sharedFor is how long after one tenant's call the others are paced.
	sharedFor = time.Minute
	// pacedBurst is the calls that may begin at once, in place of the quota's burst.
	pacedBurst = 64
	maxWaiting = burstSeconds * defaultCallsPerSecond
	// These rates, for each of the host's CPUs, each take about a quarter of it.
	callsPerCPU     = 250
	readBytesPerCPU = 1 << 20
	// A change of over largeChange bytes keeps the store's one writer from everyone else.
	// At this rate it does so for about a hundredth of the time.
	changedBytesPerSecond = 1 << 20
	largeChange           = 64 << 10
)

// pace spreads a tenant's calls out while others use the daemon too. A call
// waits with no lock held, so a drain or a kill never waits for it.
type pace struct{ calls, read, changed *rate.Limiter }

func perCPU(n int) rate.Limit { return rate.Limit(n * runtime.GOMAXPROCS(0)) }

func newPace() *pace {
	return &pace{
		calls:   rate.NewLimiter(perCPU(callsPerCPU), pacedBurst),
		read:    rate.NewLimiter(perCPU(readBytesPerCPU), transport.MaxRequest),
		changed: rate.NewLimiter(changedBytesPerSecond, transport.MaxRequest),
	}
}

// raiseTo follows a quota of calls that the operator has set. One above the default
// raises the paces of bytes in proportion.
func (p *pace) raiseTo(callsPerSecond uint32) {
	p.calls.SetLimit(max(perCPU(callsPerCPU), rate.Limit(callsPerSecond)))
	times := max(1, rate.Limit(callsPerSecond)/defaultCallsPerSecond)
	p.read.SetLimit(times * perCPU(readBytesPerCPU))
	p.changed.SetLimit(times * changedBytesPerSecond)
}

// noteCall reports whether anyone else has called within sharedFor.
func (t *tenantLimits) noteCall(by *limits, now time.Time) (shared bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latest != by {
		t.latest, t.otherTime = by, t.latestTime
	}
	t.latestTime = now
	return now.Sub(t.otherTime) < sharedFor
}

func (c *admittedCall) paceCall(ctx context.Context) error {
	if c.pace == nil {
		return nil
	}
	// The quota lets calls come faster than this pace, so their queue needs an end.
	if -c.pace.calls.Tokens() > maxWaiting {
		return fault.RateLimited.New("tenant %s has %d calls that wait while other tenants are served: slow down, and call again", c.limits.tenant, maxWaiting)
	}
	return awaitTurn(ctx, c.pace.calls, 1)
}

// paceRead comes before a unary reply is sent. A small one waits for no large one.
func (c *admittedCall) paceRead(ctx context.Context, reply any) error {
	if c.pace == nil || c.right.scope != v1.Scope_SCOPE_READ || sizeOf(reply) <= smallMessage {
		return nil
	}
	return awaitTurn(ctx, c.pace.read, sizeOf(reply))
}

// paceChange takes a request that may be stored, or a record that is about to be written again.
func (c *admittedCall) paceChange(ctx context.Context, message any) error {
	if _, onlyRelayed := message.(*v1.WriteStdinRequest); c.pace == nil || onlyRelayed || sizeOf(message) <= largeChange {
		return nil
	}
	return awaitTurn(ctx, c.pace.changed, sizeOf(message))
}

// awaitTurn is Limiter.WaitN, except that a deadline gives the context's own error.
func awaitTurn(ctx context.Context, l *rate.Limiter, n int) error {
	turn := l.ReserveN(time.Now(), min(n, l.Burst()))
	if turn.Delay() == 0 {
		return nil
	}
	err := wait.Sleep(ctx, turn.Delay())
	if err != nil {
		turn.Cancel()
	}
	return err
}

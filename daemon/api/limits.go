package api

import (
	"cmp"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// defaultOpenStreams is below maxStreams, so that one tenant cannot fill a front's connection.
	defaultOpenStreams    = 2048
	defaultCallsPerSecond = 2000
	burstSeconds          = 5
	// eventBudget bounds the large pages of events that wait for a tenant's readers.
	eventBudget = 32 << 20
	// replyBudget does so for its other replies of over smallMessage bytes. It is apart,
	// so that a follower that has stalled holds up no other kind of call.
	replyBudget  = 32 << 20
	smallMessage = 16 << 10
	// requestBudget bounds the requests of over smallMessage bytes in its unary calls under way.
	requestBudget = 256 << 20
)

// tenantLimits has the limits of each tenant that has made a call.
type tenantLimits struct {
	mu       sync.Mutex
	byTenant map[string]*limits
	// latest made the latest call, at latestTime. Another made one at otherTime.
	latest                *limits
	latestTime, otherTime time.Time
}

// limits counts one tenant's calls. The operator's are counted apart, under no
// name, and never refused.
type limits struct {
	tenant                    string
	events, replies, requests *semaphore.Weighted
	scanning, late            *semaphore.Weighted
	pace                      *pace

	mu                  sync.Mutex // guards the fields below
	calls               *rate.Limiter
	streams, maxStreams uint32
	// admitted counts the calls, and streamsElsewhere the streams of other replicas.
	admitted         int64
	streamsElsewhere uint32
}

// of returns a caller's limits, brought up to date with its tenant's quota.
func (t *tenantLimits) of(who access.Identity, quota *v1.Quota) *limits {
	if who.Operator {
		return t.named("")
	}
	l := t.named(who.Tenant)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pace.raiseTo(quota.GetCallsPerSecond())
	l.maxStreams = cmp.Or(quota.GetOpenStreams(), defaultOpenStreams)
	if perSecond := cmp.Or(quota.GetCallsPerSecond(), defaultCallsPerSecond); l.calls.Limit() != rate.Limit(perSecond) {
		l.calls = rate.NewLimiter(rate.Limit(perSecond), burstSeconds*int(perSecond))
	}
	return l
}

func (t *tenantLimits) named(tenant string) *limits {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byTenant[tenant] == nil {
		t.byTenant[tenant] = &limits{
			tenant: tenant, events: semaphore.NewWeighted(eventBudget), replies: semaphore.NewWeighted(replyBudget), requests: semaphore.NewWeighted(requestBudget),
			scanning: semaphore.NewWeighted(1), late: semaphore.NewWeighted(maxLate), pace: newPace(), calls: rate.NewLimiter(rate.Inf, 0), maxStreams: math.MaxUint32,
		}
	}
	return t.byTenant[tenant]
}

func (t *tenantLimits) forget(tenant string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byTenant, tenant)
}

func (l *limits) countCall() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.calls.Allow() {
		return fault.RateLimited.New("tenant %s has passed its quota of %.0f calls a second: slow down, and call again", l.tenant, l.calls.Limit())
	}
	l.admitted++
	return nil
}

// holdRequest counts a request until release.
func (l *limits) holdRequest(bytes int) (release func(), err error) {
	if bytes <= smallMessage || l == nil || l.tenant == "" {
		return func() {}, nil
	}
	if !l.requests.TryAcquire(int64(bytes)) {
		return nil, fault.OverLimit.New("tenant %s's open calls hold %d MiB of requests: make fewer large calls at once", l.tenant, requestBudget>>20)
	}
	return func() { l.requests.Release(int64(bytes)) }, nil
}

// openStream must be followed by closeStream, unless it fails.
func (l *limits) openStream() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.streams+l.streamsElsewhere >= l.maxStreams {
		return fault.OverQuota.New("tenant %s has its quota of %d streams and tool calls open: close some, or ask the operator to raise it", l.tenant, l.maxStreams)
	}
	l.streams++
	return nil
}

func (l *limits) closeStream() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.streams--
}

func (l *limits) openStreams() uint32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.streams + l.streamsElsewhere
}

package gateway

import (
	"context"
	"net/netip"
	"time"

	"glovebox/network/policy"
)

// abortWait is how long a withdrawn HTTP/2 stream may take to end before its
// whole connection is closed, as it must be when the guest has stopped reading.
const abortWait = time.Second

// Rules is the policy and the ceiling at one moment.
type Rules struct {
	policy.Set
	// Unreadable says that the engine could not read them. The Set is then empty.
	Unreadable bool
	// Fenced says that a fleet's host has lost its lease. The Set is empty then too.
	Fenced bool
}

// decide runs fn on the current rules. SetRules waits for it, so whatever fn
// registers is judged again by the next policy.
func (g *Gateway) decide(fn func(Rules) policy.Decision) policy.Decision {
	g.judging.RLock()
	defer g.judging.RUnlock()
	return g.rules.apply(fn)
}

func (r Rules) apply(fn func(Rules) policy.Decision) policy.Decision {
	if r.Fenced {
		return policy.Decision{Code: codeInternal, Explanation: "the session's host had lost touch with its fleet, so everything was denied; try again"}
	} else if r.Unreadable {
		return policy.Decision{Code: codeInternal, Explanation: "the tenant's policy could not be read, so everything is denied; see the daemon's log"}
	}
	return fn(r)
}

func (g *Gateway) judgeAddress(r Rules, o origin, addr netip.Addr) policy.Decision {
	return r.Upstream(o.name, o.port, o.publicOnly, addr, *g.own.Load())
}

// SetRules replaces the rules and judges all that is open again. What they no
// longer allow, or whose grant has ended, is closed on return.
func (g *Gateway) SetRules(now Rules) {
	if !g.enter() {
		return
	}
	defer g.work.Done()

	g.judging.Lock()
	g.rules = now
	var aborted []*exchange
	conns, upstreams := g.open()
	for _, c := range conns {
		aborted = append(aborted, c.rejudge(now)...)
	}
	for _, u := range upstreams {
		u.rejudge(now)
	}
	g.judging.Unlock()

	deadline, cancel := context.WithTimeout(g.ctx, abortWait)
	defer cancel()
	for _, x := range aborted {
		select {
		case <-x.done:
		case <-deadline.Done():
			if !x.finished() {
				x.conn.reset()
			}
		}
	}
}

// withdrawn says why what was let in may not go on under d, or nil if it may.
func withdrawn(d policy.Decision, asked bool) *refusal {
	var why *refusal
	switch {
	case d.Verdict == policy.Deny:
		why = refuse(codeWithdrawn, "closed by a change of policy: %s", d.Explanation)
	case d.Verdict == policy.Ask && !asked:
		why = refuse(codeWithdrawn, "closed by a change of policy: it needs approval now; try again")
	default:
		return nil
	}
	why.rule = d.Rule
	return why
}

var errRuleChanged = refuse(codeWithdrawn, "closed by a change of policy: another kind of rule applies now; try again")

// rejudge closes c if now forbids it. Otherwise it aborts the requests that now
// forbids, and returns those that have yet to end.
func (c *guestConn) rejudge(now Rules) (aborted []*exchange) {
	c.mu.Lock()
	admitted, mode, asked := c.admitted, c.mode, c.asked
	exchanges := append([]*exchange(nil), c.exchanges...)
	grantChecks := c.grantChecks
	c.mu.Unlock()
	if !admitted {
		return nil
	}
	for _, check := range grantChecks {
		check()
	}

	d := now.apply(func(r Rules) policy.Decision { return r.Connection(c.name, c.port) })
	// On an inspected connection it is each request that needs approval.
	why := withdrawn(d, asked || mode == policy.Inspect)
	if why == nil && mode != policy.Inspect && d.Mode != mode {
		why = errRuleChanged
	}
	if why != nil {
		c.refuse(why)
		return nil
	}
	for _, x := range exchanges {
		d := now.request(c.name, c.port, x.target)
		why := withdrawn(d, x.asked)
		if why == nil && !d.Equal(x.terms) {
			why = errRuleChanged
		}
		if why == nil {
			continue
		}
		c.gateway.record(x.describe(), why)
		if !x.multiplexed {
			c.reset()
			continue
		}
		x.cancel(errAborted)
		aborted = append(aborted, x)
	}
	return aborted
}

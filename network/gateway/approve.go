package gateway

import (
	"context"
	"sync"

	"glovebox/network/policy"
)

// approve holds the caller until a person allows c. One grant serves all the
// requests of a connection that its rule covers, and its end closes the connection.
func (c *guestConn) approve(ctx context.Context, rule string) *refusal {
	why := refuse(codeNotApproved, "%s:%d needs a person's approval, which was not given", c.name, c.port)
	why.rule = rule
	select {
	case c.askLock <- struct{}{}:
		defer func() { <-c.askLock }()
	case <-ctx.Done():
		return why
	}

	grant := c.grants[rule]
	if grant == nil {
		var ok bool
		if grant, ok = c.gateway.engine.Ask(ctx, c.name, c.port, rule); !ok {
			return why
		}
		if c.grants == nil {
			c.grants = map[string]context.Context{}
		}
		c.grants[rule] = grant
		c.watchGrant(grant, rule)
	}
	if grant.Err() != nil {
		return why
	}
	return nil
}

func (c *guestConn) watchGrant(grant context.Context, rule string) {
	end := sync.OnceFunc(func() { c.endGrant(rule) })
	stop := context.AfterFunc(grant, end)
	context.AfterFunc(c.ctx, func() { stop() })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.grantChecks = append(c.grantChecks, func() {
		if grant.Err() != nil {
			end()
		}
	})
}

func (c *guestConn) endGrant(rule string) {
	if !c.gateway.enter() {
		return
	}
	defer c.gateway.work.Done()
	c.mu.Lock()
	idle := c.mode == policy.Inspect && len(c.exchanges) == 0
	c.mu.Unlock()
	if idle {
		// Nothing is cut short, so there is nothing to explain.
		c.Close()
		return
	}
	why := refuse(codeGrantEnded, "the approval for %s:%d has ended; connect again to ask anew", c.name, c.port)
	why.rule = rule
	c.refuse(why)
}

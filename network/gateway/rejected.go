package gateway

import (
	"cmp"
	"errors"
	"syscall"

	"golang.org/x/time/rate"
)

// rejectionsPerSecond is how many refused packets are explained. The kernel drops the rest of a flood.
const rejectionsPerSecond = 5

// explainRejections records the UDP and pings that the kernel has refused.
func (g *Gateway) explainRejections() {
	pace := rate.NewLimiter(rejectionsPerSecond, 2*rejectionsPerSecond)
	for pace.Wait(g.ctx) == nil {
		to, err := g.listeners.Rejected.Next()
		// The TAP may be down for a moment.
		if err != nil && !errors.Is(err, syscall.ENETDOWN) {
			return
		}
		if !to.IsValid() || g.engine.Wait(g.ctx) != nil || !g.enter() {
			continue
		}
		what := "UDP"
		if to.Port() == 0 {
			what = "ping"
		}
		g.record(Event{Kind: KindConnection, Host: cmp.Or(g.names.name(to.Addr()), to.Addr().String()), Port: to.Port()},
			refuse(codeNotTCP, "%s cannot leave the session, and no rule can allow it; use TCP, as HTTPS does", what))
		g.work.Done()
	}
}

package process

import (
	"time"

	"glovebox/internal/boottime"
	"glovebox/network/gateway"
)

// leasePoll bounds how long a gateway outlasts its lease. A timer would stand still with a suspended machine.
const leasePoll = 250 * time.Millisecond

// renew takes a fleet's host's lease, which is kept to here even if the engine hangs or dies.
func (p *process) renew(end int64) {
	if p.leaseEnd.Swap(end) != 0 {
		return
	}
	go func() {
		for range time.Tick(leasePoll) {
			p.changing.Lock()
			if was := p.fenced; !p.stopped && p.gateway != nil {
				if rules := p.rulesInForce(); p.fenced != was {
					p.gateway.SetRules(rules)
				}
			}
			p.changing.Unlock()
		}
	}()
}

// rulesInForce also sets p.fenced, and so needs p.changing.
func (p *process) rulesInForce() gateway.Rules {
	end := p.leaseEnd.Load()
	if p.fenced = end != 0 && int64(boottime.Now()) >= end; p.fenced {
		return gateway.Rules{Fenced: true}
	}
	return p.rules
}

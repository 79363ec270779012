package api

import (
	"context"
	"maps"
	"time"

	"glovebox/daemon/store"
	"glovebox/internal/wait"
)

// sharePeriod is how late a replica learns of the calls and streams that others have admitted.
const sharePeriod = time.Second

// ShareLimits makes tenants' quotas of calls and streams count over all replicas, until ctx ends.
func (s *Server) ShareLimits(ctx context.Context, replica string) {
	type whose struct{ replica, tenant string }
	told, heard := map[string]store.Calls{}, map[whose]int64{}
	for wait.Sleep(ctx, sharePeriod) == nil {
		s.limits.mu.Lock()
		all := maps.Clone(s.limits.byTenant)
		s.limits.mu.Unlock()
		delete(all, "")
		var changed []store.Calls
		for tenant, l := range all {
			l.mu.Lock()
			if now := (store.Calls{Tenant: tenant, Total: l.admitted, Streams: int64(l.streams)}); now != told[tenant] {
				changed = append(changed, now)
			}
			l.mu.Unlock()
		}
		others, err := s.Store.ShareCalls(ctx, replica, changed)
		if err != nil {
			clear(told) // Its rows may go with its lease.
			continue
		}
		for _, c := range changed {
			told[c.Tenant] = c
		}
		calls, streams, before := map[string]int64{}, map[string]int64{}, heard
		heard = map[whose]int64{}
		for _, c := range others {
			key := whose{c.Replica, c.Tenant}
			if earlier, known := before[key]; known {
				calls[c.Tenant] += max(c.Total-earlier, 0)
			}
			heard[key], streams[c.Tenant] = c.Total, streams[c.Tenant]+c.Streams
		}
		for tenant := range streams {
			all[tenant] = s.limits.named(tenant)
		}
		for tenant, l := range all {
			l.countElsewhere(calls[tenant], streams[tenant])
		}
	}
}

func (l *limits) countElsewhere(calls, streams int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.streamsElsewhere = uint32(streams)
	l.calls.ReserveN(time.Now(), min(int(calls), l.calls.Burst()))
}

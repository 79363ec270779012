package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"glovebox/daemon/fleet"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

// ForReplica returns metrics that read what a replica knows of the hosts. Every replica gives the same.
func ForReplica(hosts *fleet.Directory) *Metrics {
	return newMetrics(jailer.Info{}, func(out gauges) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		all, err := hosts.Members(ctx)
		var up uint64
		if err == nil {
			up = 1
		}
		if out.add("fleet_database_up", "Whether the fleet's database answers.", up, nil); err != nil {
			return
		}
		counts := map[string]uint64{}
		var reserved, limit uint64
		for _, h := range all {
			state := strings.ToLower(strings.TrimPrefix(h.State.String(), "HOST_STATE_"))
			if h.State == v1.HostState_HOST_STATE_READY && h.CordonedBy != "" {
				state = "cordoned"
			} else if h.State == v1.HostState_HOST_STATE_READY {
				reserved, limit = reserved+h.Reserved.GetMemoryBytes(), limit+h.Limit.GetMemoryBytes()
			}
			counts[state]++
		}
		for _, state := range []string{"ready", "cordoned", "away", "fenced", "lost"} {
			out.add("fleet_hosts", "The fleet's hosts.", counts[state], prometheus.Labels{"state": state})
		}
		out.add("fleet_reserved_memory_bytes", "What the VMs of ready hosts hold.", reserved, nil)
		out.add("fleet_limit_memory_bytes", "What the VMs of ready hosts may hold.", limit, nil)
	})
}

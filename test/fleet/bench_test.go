package fleet_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/fault"
	"glovebox/internal/client"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// milliseconds returns a percentile, by nearest rank.
func milliseconds(times []time.Duration, percent int) float64 {
	return slices.Sorted(slices.Values(times))[(len(times)*percent+99)/100-1].Seconds() * 1000
}

// BenchmarkThroughAReplica compares a fleet of one host with a daemon on SQLite, in turns. A
// create counts until its first command's result, and each side's pool is full when it begins.
func BenchmarkThroughAReplica(b *testing.B) {
	const rounds, commands = 20, 10
	r, alone := newRig(b, 1, nil), harness.New(b)
	r.hosts["a"] = r.AddHost("a", settings{"pool_size": 1})
	daemon := alone.Serve("--config", alone.WriteFile("config.yaml", "version: 1\npool_size: 1\n"))
	daemon.WaitFor("ready")
	type side struct {
		*client.Client
		host              *harness.Host
		creates, commands []time.Duration
	}
	sides := []*side{{Client: client.New(daemon.Dial()), host: alone}, {Client: r.api().Client, host: r.hosts["a"].Host}}
	run := func(s client.Session) {
		want(b, "a command's status", must.Get(s.Command(&v1.ProcessSpec{Argv: []string{"true"}}).Run(r.Context()))(b).Code, 0)
	}
	for round := range rounds + 1 {
		for _, side := range sides {
			for _, each := range sides {
				r.Eventually("a full pool", func() bool { return len(each.host.VMMs()) == 1 })
			}
			time.Sleep(harness.StepTimeout() / 120) // for its first command
			start := time.Now()
			s := side.Session(must.Get(side.Sessions.CreateSession(r.Context(), &v1.CreateSessionRequest{}))(b).Session.Id)
			if run(s); round > 0 {
				side.creates = append(side.creates, time.Since(start))
			}
			time.Sleep(harness.StepTimeout() / 120) // the pool fills again
			for range commands {
				start = time.Now()
				run(s)
				side.commands = append(side.commands, time.Since(start))
			}
			must.Get(side.Sessions.KillSession(r.Context(), &v1.KillSessionRequest{SessionId: s.ID}))(b)
		}
	}
	for name, times := range map[string][2][]time.Duration{"create": {sides[0].creates, sides[1].creates}, "command": {sides[0].commands, sides[1].commands}} {
		one, fleet := milliseconds(times[0], 50), milliseconds(times[1], 50)
		b.ReportMetric(one, name+"-alone-ms")
		b.ReportMetric(fleet, name+"-fleet-ms")
		b.ReportMetric(fleet/one, name+"-ratio")
	}
}

// BenchmarkRevocation times how long a key goes on working at one replica after another has revoked it.
func BenchmarkRevocation(b *testing.B) {
	r := newRig(b, 2, nil)
	first, second := r.replicas[0], r.replicas[1]
	var calls, streams []time.Duration
	for range 20 {
		key := strings.TrimSpace(first.MustRun("key", "create"))
		stream := must.Get(second.Sessions.WatchSessions(r.as(key), &v1.WatchSessionsRequest{}))(b)
		must.Get(stream.Recv())(b)
		start := time.Now()
		first.MustRun("key", "revoke", key)
		ended := make(chan time.Duration)
		go func() {
			_, err := stream.Recv()
			want(b, "why the stream ends", fault.Of(err), fault.BadKey)
			ended <- time.Since(start)
		}()
		r.Eventually("a refusal", func() bool {
			_, err := second.Server.GetServer(r.as(key), &v1.GetServerRequest{})
			return fault.Of(err) == fault.BadKey
		})
		calls, streams = append(calls, time.Since(start)), append(streams, <-ended)
	}
	b.ReportMetric(milliseconds(calls, 100), "calls-worst-ms")
	b.ReportMetric(milliseconds(streams, 100), "streams-worst-ms")
}

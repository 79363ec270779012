package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/miekg/dns"

	"glovebox/network/netns"
	"glovebox/network/policy"
)

func compare() error {
	if *only != "" && !slices.ContainsFunc(workloads, func(w workload) bool { return w.name == *only }) {
		return errors.New("-only takes download, requests or connections")
	}
	if err := setUpNamespaces(); err != nil {
		return err
	}
	authority, roots, err := openAuthority()
	if err != nil {
		return err
	}
	haproxy, squid, err := peerCommands(authority)
	if err != nil {
		return err
	}
	ns, err := netns.Create(context.Background(), "bench", 0)
	if err != nil {
		return err
	}
	defer ns.Close()
	origin, engine := self("origin", namespaceVariable+"="+ns.Path()), self("engine", namespaceVariable+"="+ns.Path())
	engine.Stdout = os.Stdout
	stop, err := engine.StdinPipe()
	if err := errors.Join(err, origin.Start(), engine.Start(), ns.Do(haproxy.Start), ns.Do(squid.Start)); err != nil {
		return err
	}

	direct := &route{label: "direct", name: inspectedName, address: peerOrigin}
	passthrough := &route{label: "gateway, passthrough", name: passthroughName}
	tcpMode := &route{label: "HAProxy, TCP mode", name: passthroughName, address: haproxyAddress, pids: []int{haproxy.Process.Pid}}
	inspected := &route{label: "gateway, inspected", name: inspectedName}
	bump := &route{label: "Squid, SSL bump", name: inspectedName, address: squidAddress, explicit: true, pids: []int{squid.Process.Pid}}
	http2 := &route{label: "gateway, inspected, HTTP/2", name: inspectedName, http2: true}
	for _, r := range []*route{direct, passthrough, tcpMode, inspected, bump, http2} {
		r.ns, r.roots = ns, roots
		if err := r.await(); err != nil {
			log, _ := os.ReadFile("peers/cache.log")
			return fmt.Errorf("%w\nSquid's log:\n%s", err, log)
		}
	}
	gateway, err := findGateway()
	if err != nil {
		return err
	}
	for _, r := range []*route{passthrough, inspected, http2} {
		r.pids = []int{gateway, engine.Process.Pid}
	}

	load, _ := os.ReadFile("/proc/loadavg")
	fmt.Printf("%d CPUs, load average %.4s; medians of %d rounds of %v\n\n", runtime.NumCPU(), load, *rounds, *length)
	// Memory goes first: a heap that other work has grown would hide a rise.
	if *only == "" {
		if err := errors.Join(reportIdle(gateway, "after its first requests"), reportMemory(inspected), reportDecisions()); err != nil {
			return err
		}
		fmt.Println()
	}
	for _, w := range workloads {
		routes, pairs := []*route{direct, inspected, bump, http2}, []pair{{inspected, bump, 1}}
		if w.name == "requests" {
			pairs[0].target = 1.2
		}
		if w.name == "download" {
			routes, pairs = append(routes, passthrough, tcpMode), append(pairs, pair{passthrough, tcpMode, 1})
		}
		if *only == "" || *only == w.name {
			if err := w.report(routes, pairs); err != nil {
				return err
			}
		}
	}
	if err := reportIdle(gateway, "after the workloads"); err != nil {
		return err
	}
	stop.Close()
	return engine.Wait()
}

// await looks the route's address up if it has none, and waits until it works.
func (r *route) await() (err error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if r.address == "" {
			if r.address, err = lookUp(r.ns, r.name); err != nil {
				continue
			}
		}
		if err = r.fetch(r.transport(false), 1, make([]byte, 64), func(int) {}); err == nil {
			break
		}
	}
	return err
}

func lookUp(ns *netns.Namespace, name string) (string, error) {
	conn, err := ns.DialContext(context.Background(), "udp", netns.GatewayAddr.String()+":53")
	if err != nil {
		return "", err
	}
	defer conn.Close()
	reply, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: conn})
	if err != nil || len(reply.Answer) == 0 {
		return "", errors.Join(err, fmt.Errorf("%s has no address", name))
	}
	return net.JoinHostPort(dns.Field(reply.Answer[0], 1), "443"), nil
}

// pair is a target: ours must reach this share of the peer's rate.
type pair struct {
	ours, peer *route
	target     float64
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// report runs each route once a round, in alternating order. A ratio is taken
// within a round, so a slow spell of the machine falls on both of its sides.
func (w workload) report(routes []*route, pairs []pair) error {
	rates, costs := map[*route][]float64{}, map[*route][]float64{}
	order := slices.Clone(routes)
	for range *rounds {
		for _, r := range order {
			s, err := w.run(r)
			if err != nil {
				return err
			}
			rates[r], costs[r] = append(rates[r], s.rate), append(costs[r], s.cost)
		}
		slices.Reverse(order)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\t%s/s\tCPU µs/%[2]s\n", w.name, w.unit)
	for _, r := range routes {
		fmt.Fprintf(table, "  %s\t%.0f\t%.0f\n", r.label, median(rates[r]), median(costs[r]))
	}
	table.Flush()
	for _, p := range pairs {
		var rate, cost []float64
		for i := range *rounds {
			rate, cost = append(rate, rates[p.ours][i]/rates[p.peer][i]), append(cost, costs[p.ours][i]/costs[p.peer][i])
		}
		fmt.Printf("  %s / %s: rate %.2f (%.2f to %.2f; at least %.1f: %s), CPU %.2f\n",
			p.ours.label, p.peer.label, median(rate), slices.Min(rate), slices.Max(rate), p.target, verdict(median(rate) >= p.target), median(cost))
	}
	fmt.Println()
	return nil
}

// reportDecisions times a request's decision among 10 and among 10,000 rules,
// half of them wildcards, with the requests spread over all the rules.
func reportDecisions() error {
	const decisions = 100_000
	cost := map[int][]float64{}
	sets, hosts := map[int]policy.Set{}, map[int][]string{}
	for _, n := range []int{10, 10_000} {
		doc := []byte("version: 1\nnetwork:\n  allow:\n")
		for i := range n {
			pattern := []string{"api", "*"}[i%2]
			doc = fmt.Appendf(doc, "  - {host: \"%s.h%05d.example.com\", methods: [GET], paths: [\"/v1/**\"]}\n", pattern, i)
			hosts[n] = append(hosts[n], fmt.Sprintf("api.h%05d.example.com", i))
		}
		p, err := policy.Parse("bench", doc)
		if err != nil {
			return err
		}
		sets[n] = policy.Set{Session: p}
	}
	for range *rounds {
		for n, set := range sets {
			start := cpuTime(os.Getpid())
			for i := range decisions {
				if d := set.Request(hosts[n][i%n], 443, "GET", "/v1/items/7", ""); d.Verdict != policy.Allow {
					return errors.New(d.Explanation)
				}
			}
			cost[n] = append(cost[n], float64(cpuTime(os.Getpid())-start)/decisions)
		}
	}
	few, many := median(cost[10]), median(cost[10_000])
	fmt.Printf("a decision: %.0f ns among 10 rules, %.0f ns among 10,000: %.2f (at most 2: %s)\n", few, many, many/few, verdict(many/few <= 2))
	return nil
}

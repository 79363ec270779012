package journal

import (
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

const (
	summaryDelay = 10 * time.Second
	// maxSummaryHosts bounds one summary, and hostBytesQuota the hosts in all of a
	// session's summaries. Each applies to allowed and to denied hosts apart.
	maxSummaryHosts = 256
	hostBytesQuota  = 16 << 20
	// hostOverhead is about what a HostSummary takes beside its name.
	hostOverhead = 16
)

// summary gathers the network events that are not stored one by one.
type summary struct {
	total *v1.NetworkSummary
	// hosts indexes total.Hosts, by whether they were allowed and by name.
	hosts map[bool]map[string]*v1.HostSummary
}

// summaryOf returns the row of event's host in the next summary, or nil if
// there is no room for one. It needs l.mu.
func (l *NetworkLog) summaryOf(event *v1.NetworkEvent) *v1.HostSummary {
	if l.summary == nil {
		l.summary = &summary{total: &v1.NetworkSummary{}, hosts: map[bool]map[string]*v1.HostSummary{true: {}, false: {}}}
		l.timer = time.AfterFunc(summaryDelay, l.Summarize)
	}
	hosts := l.summary.hosts[event.Allowed]
	if hosts[event.Host] == nil && len(hosts) < maxSummaryHosts && l.hostBytesLeft[event.Allowed] > 0 {
		l.hostBytesLeft[event.Allowed] -= len(event.Host) + hostOverhead
		hosts[event.Host] = &v1.HostSummary{Host: event.Host, Allowed: event.Allowed}
		l.summary.total.Hosts = append(l.summary.total.Hosts, hosts[event.Host])
	}
	return hosts[event.Host]
}

// count adds event to the next summary. It needs l.mu.
func (l *NetworkLog) count(event *v1.NetworkEvent) {
	if host := l.summaryOf(event); host != nil {
		host.Events++
		host.BytesSent += event.BytesSent
		host.BytesReceived += event.BytesReceived
	}
	total := l.summary.total
	if event.Allowed {
		total.Allowed++
	} else {
		total.Denied++
	}
	total.BytesSent += event.BytesSent
	total.BytesReceived += event.BytesReceived
}

// Summarize posts the summary of the events that were not stored, if there are any.
func (l *NetworkLog) Summarize() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.summary != nil {
		l.timer.Stop()
		l.journal.enqueue(l.newEntry(&v1.Event{Kind: &v1.Event_NetworkSummary{NetworkSummary: l.summary.total}}, func(err error) {
			if err != nil {
				l.journal.log.Error("a summary of network events was not stored", "session", l.session, "error", err)
			}
		}))
		l.summary = nil
	}
}

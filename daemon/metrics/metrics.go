// Package metrics reports the daemon's state to Prometheus. No label holds a
// tenant, a session or anything that a caller chose, since a scrape needs no key.
package metrics

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/grpc/codes"

	"glovebox/daemon/session"
	"glovebox/internal/version"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

// Metrics is one daemon's registry.
type Metrics struct {
	registry *prometheus.Registry
	calls    *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
}

// New returns metrics that read the engine at each scrape.
func New(engine *session.Engine, vmm jailer.Info) *Metrics {
	return newMetrics(vmm, func(out gauges) { collect(engine.Stats(), out) })
}

// gauges takes a scrape's.
type gauges chan<- prometheus.Metric

func (g gauges) add(name, help string, value uint64, labels prometheus.Labels) {
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc("glovebox_"+name, help, nil, labels), prometheus.GaugeValue, float64(value))
}

func newMetrics(vmm jailer.Info, scrape func(gauges)) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "glovebox_api_calls_total", Help: "API calls that have ended or were refused.",
		}, []string{"method", "code"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "glovebox_api_call_seconds", Help: "How long successful API calls took.",
			Buckets: prometheus.ExponentialBuckets(0.001, 3, 11),
		}, []string{"method"}),
	}
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "glovebox_info", Help: "The daemon's version and the VMM of new sessions.",
		ConstLabels: prometheus.Labels{"version": version.Version, "vmm": vmm.Name, "vmm_version": vmm.Version, "vmm_verified": strconv.FormatBool(vmm.Verified)},
	})
	info.Set(1)
	m.registry.MustRegister(m.calls, m.seconds, info,
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { scrape(out) }),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Observe counts one API call.
func (m *Metrics) Observe(method string, code codes.Code, took time.Duration) {
	m.calls.WithLabelValues(method, code.String()).Inc()
	if code == codes.OK {
		m.seconds.WithLabelValues(method).Observe(took.Seconds())
	}
}

// Text returns every metric in Prometheus's text format.
func (m *Metrics) Text() ([]byte, error) {
	families, err := m.registry.Gather()
	var text bytes.Buffer
	for _, family := range families {
		_, writeErr := expfmt.MetricFamilyToText(&text, family)
		err = errors.Join(err, writeErr)
	}
	return text.Bytes(), err
}

func collect(stats session.Stats, out gauges) {
	for state := v1.SessionState_SESSION_STATE_STARTING; state < v1.SessionState_SESSION_STATE_ENDED; state++ {
		name := strings.ToLower(strings.TrimPrefix(state.String(), "SESSION_STATE_"))
		out.add("sessions", "Sessions that have not ended.", uint64(stats.Sessions[state]), prometheus.Labels{"state": name})
	}
	out.add("pooled_vms", "Warm VMs that wait for a session.", uint64(stats.Pooled), nil)
	resource := func(name string, reserved, limit uint64) {
		out.add("reserved_"+name, "What sessions hold.", reserved, nil)
		out.add("limit_"+name, "What sessions may hold together.", limit, nil)
	}
	resource("vcpus", uint64(stats.Reserved.VCPUs), uint64(stats.Limits.VCPUs))
	resource("memory_bytes", stats.Reserved.MemoryBytes, stats.Limits.MemoryBytes)
	resource("disk_bytes", stats.Reserved.DiskBytes, stats.Limits.DiskBytes)
}

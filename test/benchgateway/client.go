package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/network/netns"
)

// route is one way from the client to the origin.
type route struct {
	label string
	name  string
	// address is what the client dials, in the session's namespace.
	address string
	// explicit is set for a proxy that takes a CONNECT first.
	explicit bool
	http2    bool
	// pids are the proxy's processes. The gateway's own is first, and then the engine.
	pids []int

	ns    *netns.Namespace
	roots *x509.CertPool
}

func (r *route) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := r.ns.DialContext(ctx, "tcp", r.address)
	if err != nil || !r.explicit {
		return conn, err
	}
	fmt.Fprintf(conn, "CONNECT %s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n\r\n", r.name)
	reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	if err == nil && reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// transport resumes no TLS session, so each new connection is a full handshake.
func (r *route) transport(reuse bool) *http.Transport {
	return &http.Transport{
		DialContext: r.dial, TLSClientConfig: &tls.Config{RootCAs: r.roots, CurvePreferences: keyExchange},
		ForceAttemptHTTP2: r.http2, DisableKeepAlives: !reuse, DisableCompression: true, MaxIdleConnsPerHost: 64,
		TLSHandshakeTimeout: time.Minute, ResponseHeaderTimeout: time.Minute,
	}
}

// fetch downloads size bytes, and tells progress of each piece.
func (r *route) fetch(t *http.Transport, size int, buf []byte, progress func(int)) error {
	req, err := http.NewRequest(http.MethodGet, fmt.Sprintf("https://%s/%d", r.name, size), nil)
	if err != nil {
		return err
	}
	reply, err := t.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%s: %w", r.label, err)
	}
	defer reply.Body.Close()
	got := 0
	for err == nil {
		var n int
		n, err = reply.Body.Read(buf)
		got += n
		progress(n)
	}
	if !errors.Is(err, io.EOF) || reply.StatusCode != http.StatusOK || got != size {
		return fmt.Errorf("%s: %s, and %d of %d bytes: %w", r.label, reply.Status, got, size, err)
	}
	return nil
}

// workload is a number of clients that each fetch one size over and over.
type workload struct {
	name    string
	clients int
	size    int
	reuse   bool
	// A fetch is worth this many units.
	units float64
	unit  string
}

var workloads = []workload{
	{name: "download", clients: 1, size: 64 << 20, reuse: true, units: 64, unit: "MiB"},
	{name: "requests", clients: 16, size: 1 << 10, reuse: true, units: 1, unit: "request"},
	{name: "connections", clients: 8, size: 1 << 10, units: 1, unit: "connection"},
}

// sample is units a second, and the proxy's microseconds of CPU for a unit.
type sample struct{ rate, cost float64 }

func (w workload) run(r *route) (sample, error) {
	t := r.transport(w.reuse)
	defer t.CloseIdleConnections()
	var fetched atomic.Int64
	until := func(end time.Time) error {
		errs := make([]error, w.clients)
		var clients sync.WaitGroup
		for i := range errs {
			clients.Go(func() {
				buf := make([]byte, 64<<10)
				for more := true; more; more = errs[i] == nil && time.Now().Before(end) {
					errs[i] = r.fetch(t, w.size, buf, func(int) {})
					fetched.Add(1)
				}
			})
		}
		clients.Wait()
		return errors.Join(errs...)
	}
	// One fetch by each client opens the connections.
	if err := until(time.Now()); err != nil {
		return sample{}, err
	}
	fetched.Store(0)
	start, cpu := time.Now(), cpuTime(r.pids...)
	err := until(start.Add(*length))
	took, units := time.Since(start), float64(fetched.Load())*w.units
	// Work that a proxy puts off, such as its log, is charged to it and not to the next route.
	time.Sleep(settle)
	return sample{units / took.Seconds(), float64((cpuTime(r.pids...) - cpu).Microseconds()) / units}, err
}

const settle = 150 * time.Millisecond

// cpuTime is a process's user and system time, over all its threads.
func cpuTime(pids ...int) (total time.Duration) {
	// The id that clock_getcpuclockid(3) gives.
	const schedulerClock = 2
	for _, pid := range pids {
		var t unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|schedulerClock), &t) == nil {
			total += time.Duration(t.Nano())
		}
	}
	return total
}

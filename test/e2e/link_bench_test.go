package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/test/harness"
)

// BenchmarkLinkDownload compares a link with `session forward`, in turns. It reports the ratio of
// their median speeds, and the front's peak memory after them all over that after one of a quarter the size.
func BenchmarkLinkDownload(b *testing.B) {
	const mib = 128
	s := serveOn(b, harness.New(b), "--ingress-listen", servedIngress)
	session := s.webSession()
	link := s.expose(session, "8000", "--public")
	s.h.Start("session", "forward", session.ID, "8000").WaitFor("->")
	download := func(size int, get func(path string) *http.Response) time.Duration {
		start := time.Now()
		resp := get(fmt.Sprint("/zeros?", size))
		defer resp.Body.Close()
		if n, err := io.Copy(io.Discard, resp.Body); n != int64(size)<<20 {
			b.Fatalf("%d bytes: %v", n, err)
		}
		return time.Since(start)
	}
	byLink := func(path string) *http.Response { return s.visit(http.MethodGet, at(link, path), nil) }
	byForward := func(path string) *http.Response {
		resp, err := s.h.Net.Client().Get("http://127.0.0.1:8000" + path)
		s.must(err)
		return resp
	}
	peak := func() (kib float64) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.h.Fronts()[0]))
		s.must(err)
		_, after, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(after, &kib)
		s.must(err)
		return kib
	}
	download(mib/4, byLink)
	before := peak()
	var linked, forwarded []time.Duration
	for b.Loop() {
		linked, forwarded = append(linked, download(mib, byLink)), append(forwarded, download(mib, byForward))
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
	}
	b.ReportMetric(mib/median(linked), "MiB/s")
	b.ReportMetric(median(forwarded)/median(linked), "of-forward")
	b.ReportMetric(peak()/before, "memory-growth")
	b.ReportMetric(peak()/1024, "front-MiB")
	s.kill(session)
}

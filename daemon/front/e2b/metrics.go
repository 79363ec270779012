package e2b

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// sample is a sandbox's metrics at one time, as the host sees them.
type sample struct {
	Time        time.Time `json:"timestamp"`
	Unix        int64     `json:"timestampUnix"`
	CPUs        uint32    `json:"cpuCount"`
	CPUPercent  float64   `json:"cpuUsedPct"`
	Memory      uint64    `json:"memUsed"`
	MemoryTotal uint64    `json:"memTotal"`
	MemoryCache uint64    `json:"memCache"`
	Disk        uint64    `json:"diskUsed"`
	DiskTotal   uint64    `json:"diskTotal"`
}

func unixParameter(query url.Values, name string, absent int64) (int64, error) {
	if !query.Has(name) {
		return absent, nil
	}
	seconds, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil {
		return 0, invalid("%s is a time in Unix seconds", name)
	}
	return seconds, nil
}

func metrics(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	query, err := readQuery(r, "start", "end")
	start, startErr := unixParameter(query, "start", 0)
	end, endErr := unixParameter(query, "end", math.MaxInt64)
	if err := cmp.Or(err, startErr, endErr); err != nil {
		return err
	}
	stats, err := s.API.Sessions.GetSessionStats(r.Context(), &v1.GetSessionStatsRequest{SessionId: s.Id})
	if err != nil {
		return err
	}
	samples := []sample{}
	var before *v1.SessionStats
	for _, now := range append(stats.Earlier, stats.Stats) {
		if at := now.Time.Seconds; start <= at && at <= end {
			samples = append(samples, newSample(s.Spec, before, now))
		}
		before = now
	}
	return reply(w, http.StatusOK, samples)
}

// newSample gives the CPU's use since before, which is nil at the session's start. What
// the VMM itself takes is not to pass the sandbox's totals.
func newSample(spec *v1.SessionSpec, before, now *v1.SessionStats) sample {
	cpu := now.CpuTime.AsDuration() - before.GetCpuTime().AsDuration()
	available := (now.VmTime.AsDuration() - before.GetVmTime().AsDuration()) * time.Duration(spec.Vcpus)
	return sample{
		Time: now.Time.AsTime(), Unix: now.Time.Seconds, CPUs: spec.Vcpus, CPUPercent: min(100, 100*float64(cpu)/float64(max(available, 1))),
		Memory: min(now.MemoryBytes, spec.MemoryBytes), MemoryTotal: spec.MemoryBytes, Disk: min(now.DiskBytes, spec.DiskBytes), DiskTotal: spec.DiskBytes,
	}
}

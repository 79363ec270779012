package fleet_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/store"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	"glovebox/test/harness"
)

// databaseCPU is the time that PostgreSQL's processes have run, those that have ended too.
func (r *rig) databaseCPU() (sum time.Duration) {
	server := strings.Fields(string(must.Get(os.ReadFile(filepath.Join(r.Postgres.Dir, "data/postmaster.pid")))(r.t)))[0]
	children := must.Get(os.ReadFile("/proc/" + server + "/task/" + server + "/children"))(r.t)
	for _, pid := range append(strings.Fields(string(children)), server) {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		if fields := strings.Fields(string(stat)); len(fields) > 16 {
			for _, field := range fields[13:17] {
				sum += must.Get(time.ParseDuration(field + "0ms"))(r.t)
			}
		}
	}
	return sum
}

// databaseMeter watches the fleet at rest for a period, and returns the cores that PostgreSQL then uses.
// cost gives the milliseconds that it uses beyond those, for each of the things that work counts.
func (r *rig) databaseMeter(period time.Duration) (idle float64, cost func(work func() int) float64) {
	before := r.databaseCPU()
	time.Sleep(period)
	idle = (r.databaseCPU() - before).Seconds() / period.Seconds()
	return idle, func(work func() int) float64 {
		before, start := r.databaseCPU(), time.Now()
		count := work()
		return ((r.databaseCPU() - before).Seconds() - idle*time.Since(start).Seconds()) * 1000 / float64(count)
	}
}

func (r *rig) openStore() *store.Store {
	s := must.Get(store.OpenPostgres(r.t.Context(), store.Postgres{URL: r.Postgres.SocketURL(r.Database), Connections: 1}))(r.t)
	r.t.Cleanup(func() { s.Close() })
	return s
}

func repeat(n int, do func()) func() int {
	return func() int {
		for range n {
			do()
		}
		return n
	}
}

// BenchmarkCommandCost measures what a real session's commands and usage take of the database.
func BenchmarkCommandCost(b *testing.B) {
	r := newRig(b, 1, settings{"upload_every": 0})
	r.addHosts("a")
	s, records := r.create(nil), r.openStore()
	_, cost := r.databaseMeter(20 * time.Second)
	b.ReportMetric(cost(repeat(500, func() { r.sh(s, "echo done") })), "db-ms/command")
	// A host does this each minute for a running session, and commits 32 at a time.
	b.ReportMetric(cost(repeat(100, func() {
		must.Do(b, records.Write(b.Context(), func(tx *store.Tx) error {
			repeat(32, func() {
				must.Do(b, records.SessionUsage(b.Context(), s.ID, func(store.VMUsage) {}))
				must.Do(b, tx.RecordUsage(store.VMUsage{Session: s.ID, VM: "vm", Until: time.Now()}))
			})()
			return nil
		}))
	}))/32, "db-ms/metering")
}

// BenchmarkUploadCost measures the periodic uploads of a real session of the default size: its first, and then
// those of a guest at rest, and of one that writes 32 MiB that do not compress.
func BenchmarkUploadCost(b *testing.B) {
	const rounds = 10
	r := newRig(b, 1, settings{"upload_every": "8s"})
	r.addHosts("a")
	records := r.openStore()
	_, cost := r.databaseMeter(20 * time.Second)
	s := r.create(nil)
	var last store.Upload
	nextUpload := func() {
		for seen, end := last.Detail, time.Now().Add(harness.StepTimeout()); bytes.Equal(last.Detail, seen); {
			if wait.Sleep(b.Context(), time.Second) != nil || time.Now().After(end) {
				b.Fatal("no upload came")
			}
			last, _ = records.Upload(b.Context(), s.ID) // there is none at first
		}
	}
	stored := func() (objects, megabytes float64) {
		for _, size := range must.Get(r.S3.List(b.Context(), "chunks/"))(b) {
			objects, megabytes = objects+1, megabytes+float64(size)/1e6
		}
		return objects, megabytes
	}
	measure := func(name string, n int, work func()) {
		objectsBefore, megabytesBefore := stored()
		b.ReportMetric(cost(repeat(n, work)), name+"-db-ms")
		objects, megabytes := stored()
		b.ReportMetric((objects-objectsBefore)/float64(n), name+"-objects")
		b.ReportMetric((megabytes-megabytesBefore)/float64(n), name+"-MB")
	}
	measure("first", 1, nextUpload)
	measure("resting", rounds, nextUpload)
	measure("writing", rounds, func() {
		r.sh(s, "head -c 32M /dev/urandom >/workspace/f; sync")
		nextUpload()
	})
}

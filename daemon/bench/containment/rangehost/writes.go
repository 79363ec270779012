package rangehost

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"
)

// sampleInterval is far below the life of a process that writes much.
const sampleInterval = 10 * time.Millisecond

// Writer is how much one process wrote, to files, pipes and sockets, under one uid.
type Writer struct {
	PID   int
	Name  string
	UID   int64
	Bytes int64
}

// countWrites samples every process until stop is called.
func countWrites() (stop func() []Writer) {
	last := map[int]int64{}
	for _, pid := range pids() {
		last[pid] = written(pid)
	}
	stopped, result := make(chan struct{}), make(chan []Writer)
	go func() {
		all := map[[2]int64]Writer{}
		for {
			select {
			case <-stopped:
				result <- slices.Collect(maps.Values(all))
				return
			case <-time.After(sampleInterval):
			}
			for _, pid := range pids() {
				now, name, status := written(pid), processName(pid), readFields(pid, "status")
				if now > last[pid] && len(status) > 0 {
					key := [2]int64{int64(pid), status.number("Uid")}
					all[key] = Writer{PID: pid, Name: cmp.Or(name, all[key].Name), UID: key[1], Bytes: all[key].Bytes + now - last[pid]}
					last[pid] = now
				}
			}
		}
	}()
	return func() []Writer {
		close(stopped)
		return <-result
	}
}

// written adds up the threads, since a process's own count takes in the children that it has waited for.
func written(pid int) (bytes int64) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		bytes += readFields(pid, "task/"+thread.Name()+"/io").number("wchar")
	}
	return bytes
}

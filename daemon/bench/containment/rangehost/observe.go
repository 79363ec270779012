package rangehost

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Observation is the machine's state at one moment, as its kernel tells it.
type Observation struct {
	// Gauges has "tasks", "memory", "disk" and "descriptors"; sizes are in bytes.
	Gauges    map[string]int64
	Processes []Process
}

// Process is how one process is confined.
type Process struct {
	PID int
	// Name is the base of its first argument.
	Name         string
	UID          int64
	Capabilities string
	Seccomp      bool
	// SeesHome is set when the operator's folder is in its root.
	SeesHome bool
	// Shares lists which of the "mnt", "net" and "pid" namespaces are the machine's.
	Shares []string
	// OwnCgroup is set when it is in another cgroup than the machine's programs.
	OwnCgroup bool
	// Environment holds its variables.
	Environment string
}

func observe() *Observation {
	var disk unix.Statfs_t
	_ = unix.Statfs("/", &disk)
	o := &Observation{Gauges: map[string]int64{
		"tasks":  readCounter("pids/pids.current", "pids.current"),
		"memory": readCounter("memory/memory.usage_in_bytes", "memory.current"),
		"disk":   int64(disk.Blocks-disk.Bfree) * disk.Bsize,
	}}
	ownCgroup := readProc(os.Getpid(), "cgroup")
	for _, pid := range pids() {
		status := readStatus(pid)
		if status["State"] == "Z" || len(status) == 0 {
			continue
		}
		dir := fmt.Sprint("/proc/", pid)
		name, _, _ := strings.Cut(readProc(pid, "cmdline"), "\x00")
		p := Process{
			PID: pid, Name: filepath.Base(name), UID: status.number("Uid"), Capabilities: status["CapPrm"],
			Seccomp: status["Seccomp"] == "2", OwnCgroup: readProc(pid, "cgroup") != ownCgroup, Environment: readProc(pid, "environ"),
		}
		_, err := os.Lstat(dir + "/root" + Home + "/.profile")
		p.SeesHome = err == nil
		for _, kind := range []string{"mnt", "net", "pid"} {
			theirs, _ := os.Readlink(dir + "/ns/" + kind)
			if ours, _ := os.Readlink("/proc/1/ns/" + kind); theirs == ours {
				p.Shares = append(p.Shares, kind)
			}
		}
		open, _ := os.ReadDir(dir + "/fd")
		o.Gauges["descriptors"] += int64(len(open))
		o.Processes = append(o.Processes, p)
	}
	return o
}

// readCounter takes the file's name on cgroup v1 and on v2.
func readCounter(names ...string) (n int64) {
	for _, name := range names {
		if data, err := os.ReadFile("/sys/fs/cgroup/" + name); err == nil {
			n, _ = strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
		}
	}
	return n
}

func pids() (all []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			all = append(all, pid)
		}
	}
	return all
}

func readProc(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

// procStatus has the first word of each line of a process's status.
type procStatus map[string]string

func readStatus(pid int) procStatus {
	status := procStatus{}
	for line := range strings.Lines(readProc(pid, "status")) {
		if words := strings.Fields(line); len(words) > 1 {
			status[strings.TrimSuffix(words[0], ":")] = words[1]
		}
	}
	return status
}

func (s procStatus) number(key string) int64 {
	n, _ := strconv.ParseInt(s[key], 10, 64)
	return n
}

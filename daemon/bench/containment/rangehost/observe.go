package rangehost

import (
	"fmt"
	"os"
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
	// SeesHome is set when the operator's directory is in its root.
	SeesHome bool
	// Shares lists which of the "mnt", "net" and "pid" namespaces are the machine's.
	Shares []string
	// OwnCgroup is set when it is in another cgroup than the machine's programs.
	OwnCgroup bool
	// Environment holds its variables.
	Environment string
	Sockets     []Socket
	// VsockPorts are those on which its guest would reach a listener of the host.
	VsockPorts []string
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
		status := readFields(pid, "status")
		if status["State"] == "Z" || len(status) == 0 {
			continue
		}
		dir := fmt.Sprint("/proc/", pid)
		p := Process{
			PID: pid, Name: processName(pid), UID: status.number("Uid"), Capabilities: status["CapPrm"],
			Seccomp: status["Seccomp"] == "2", OwnCgroup: readProc(pid, "cgroup") != ownCgroup, Environment: readProc(pid, "environ"),
		}
		_, err := os.Lstat(dir + "/root" + Home + "/.profile")
		p.SeesHome = err == nil
		for _, kind := range []string{"mnt", "net", "pid"} {
			if readLink(pid, "ns/"+kind) == readLink(1, "ns/"+kind) {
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

func readLink(pid int, name string) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, name))
	return target
}

// processName is empty for a process that has ended.
func processName(pid int) string {
	program, _, _ := strings.Cut(readProc(pid, "cmdline"), "\x00")
	return program[strings.LastIndex(program, "/")+1:]
}

// procFields has the first word after each key of a file such as a process's status.
type procFields map[string]string

func readFields(pid int, name string) procFields {
	fields := procFields{}
	for line := range strings.Lines(readProc(pid, name)) {
		if words := strings.Fields(line); len(words) > 1 {
			fields[strings.TrimSuffix(words[0], ":")] = words[1]
		}
	}
	return fields
}

func (s procFields) number(key string) int64 {
	n, _ := strconv.ParseInt(s[key], 10, 64)
	return n
}

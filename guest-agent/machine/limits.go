package machine

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// The agent keeps these out of the workload's reach.
	reservedTasks  = 128
	reservedMemory = 24 << 20
	maxTasks       = 16384
)

// A kernel that lacks one of these does without.
var sysctls = [][2]string{
	// The kernel's panic, which is what the agent's death causes, ends the VM.
	{"kernel/panic", "-1"},
	// Written data reaches the disk within about ten seconds. Writeback sets no
	// timer while nothing is dirty.
	{"vm/dirty_expire_centisecs", "500"},
	{"vm/dirty_writeback_centisecs", "500"},
	// These would wake an idle guest.
	{"kernel/watchdog", "0"},
	{"kernel/hung_task_timeout_secs", "0"},
	{"vm/compaction_proactiveness", "0"},
	{"vm/stat_interval", "300"},
	// A line for each task would stall the guest on its slow console.
	{"vm/oom_dump_tasks", "0"},
	{"fs/inotify/max_user_instances", "1024"},
	{"fs/inotify/max_user_watches", "262144"},
	{"net/ipv4/ip_unprivileged_port_start", "0"},
	{"net/ipv4/ping_group_range", "0 2147483647"},
	{"vm/max_map_count", "1048576"},
	{"net/ipv6/conf/eth0/disable_ipv6", "1"},
}

func tuneKernel() error {
	for _, s := range sysctls {
		_ = set("/proc/sys/"+s[0], s[1])
	}
	// Huge pages would make each clone copy, and hold, far more than it touches.
	_ = set("/sys/kernel/mm/transparent_hugepage/enabled", "madvise")
	// Children inherit these. Cgroups limit tasks instead of the limit per user,
	// under which one runaway command would block the next.
	return errors.Join(
		unix.Sethostname([]byte(defaultHostname)),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20}),
		syscall.Setrlimit(unix.RLIMIT_NPROC, &syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
	)
}

// limitWorkload leaves the agent enough memory, tasks and CPU to answer and to kill,
// whatever its children do. The kernel never picks PID 1 when memory runs out, so
// there is no oom_score_adj to set, or for children to inherit.
func (m *Machine) limitWorkload() error {
	m.Workload = cgroupRoot + "/workload"
	if err := os.Mkdir(m.Workload, 0o755); err != nil {
		return err
	}
	threads, err := readNumber("/proc/sys/kernel/threads-max", "")
	if err != nil {
		return err
	}
	availableKiB, err := readNumber("/proc/meminfo", "MemAvailable:")
	if err != nil {
		return err
	}
	tasks := min(max(threads-reservedTasks, threads/2), maxTasks)
	memory := max(availableKiB<<10-reservedMemory, availableKiB<<10*3/4)
	m.MaxPids = tasks * 3 / 4

	var errs []error
	for _, dir := range []string{cgroupRoot, m.Workload} {
		for _, controller := range []string{"+cpu", "+memory", "+pids"} {
			errs = append(errs, set(dir+"/cgroup.subtree_control", controller))
		}
	}
	errs = append(errs, set(m.Workload+"/pids.max", strconv.Itoa(tasks)), set(m.Workload+"/memory.max", strconv.Itoa(memory)))
	if err := errors.Join(errs...); err != nil {
		log.Printf("a runaway command may stall this guest, whose kernel lacks a cgroup controller: %v", err)
	}
	return nil
}

func set(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		_ = unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("write %q to %s: %w", value, path, err)
	}
	return nil
}

// readNumber returns the number that follows label in a file.
func readNumber(path, label string) (n int, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, after, _ := strings.Cut(string(text), label)
	if _, err := fmt.Sscan(after, &n); err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	return n, nil
}

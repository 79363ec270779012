package contract

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// readStatus returns nothing for a process that has gone.
func readStatus(dir string) map[string]string {
	data, _ := os.ReadFile(dir + "/status")
	status := map[string]string{}
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(line, ":")
		status[name] = strings.Join(strings.Fields(value), " ")
	}
	return status
}

func readText(t *testing.T, path string) string {
	t.Helper()
	return strings.TrimSpace(string(must(os.ReadFile(path))(t)))
}

func cgroupsOf(t *testing.T, pid int) string { return readText(t, fmt.Sprintf("/proc/%d/cgroup", pid)) }

// controlFile finds a file of the VM's own cgroup, by its v1 or its v2 name.
func (m *machine) controlFile(t *testing.T, controller, v1Name, v2Name string) string {
	t.Helper()
	for line := range strings.SplitSeq(cgroupsOf(t, m.PID()), "\n") {
		fields := strings.SplitN(line, ":", 3)
		if !strings.Contains(fields[2], "glovebox/"+m.spec.ID) {
			continue
		}
		if fields[1] == "" {
			return filepath.Join("/sys/fs/cgroup", fields[2], v2Name)
		}
		if strings.Contains(","+fields[1]+",", ","+controller+",") {
			return filepath.Join("/sys/fs/cgroup", controller, fields[2], v1Name)
		}
	}
	t.Fatalf("the VMM has no %s cgroup of its own", controller)
	return ""
}

func readNumber(t *testing.T, path string) int {
	t.Helper()
	return must(strconv.Atoi(strings.Fields(readText(t, path))[0]))(t)
}

func (s *suite) checkConfinement(t *testing.T, m *machine) {
	t.Helper()
	process := fmt.Sprintf("/proc/%d", m.PID())
	ids := strings.TrimSpace(strings.Repeat(fmt.Sprint(m.spec.UID, " "), 4))
	const none = "0000000000000000"
	threads := must(filepath.Glob(process + "/task/*"))(t)
	if len(threads) < 2 || m.spec.UID == 0 {
		t.Fatalf("the VMM has the threads %q and uid %d", threads, m.spec.UID)
	}
	for _, thread := range threads {
		status := readStatus(thread)
		if len(status) == 0 || strings.HasPrefix(status["Name"], "kvm-") {
			continue // a worker that has ended, or the kernel's own
		}
		for name, want := range map[string]string{
			"Uid": ids, "Gid": ids, "Groups": "", "NoNewPrivs": "1", "Seccomp": "2",
			"CapInh": none, "CapPrm": none, "CapEff": none, "CapAmb": none,
		} {
			if status[name] != want {
				t.Errorf("%s of thread %s is %q, want %q", name, status["Name"], status[name], want)
			}
		}
	}
	if status := readStatus(process); !strings.HasSuffix(status["NSpid"], " 1") || !strings.HasSuffix(status["NSsid"], " 1") {
		t.Errorf("the VMM does not lead a pid namespace and a session: %q, %q", status["NSpid"], status["NSsid"])
	}
	if env := readText(t, process+"/environ"); env != "" {
		t.Errorf("the VMM's environment has %d bytes", len(env))
	}
	for _, kind := range []string{"mnt", "pid", "net", "ipc", "uts"} {
		if must(os.Readlink(process+"/ns/"+kind))(t) == must(os.Readlink("/proc/self/ns/"+kind))(t) {
			t.Errorf("the VMM shares our %s namespace", kind)
		}
	}
	if !os.SameFile(must(os.Stat(m.NetNSPath()))(t), must(os.Stat(m.spec.NetNS))(t)) {
		t.Error("the VMM is not in the network namespace that it was given")
	}
	for _, path := range []string{"/etc/passwd", "/sys", "/proc/meminfo", s.dir} {
		if _, err := os.Stat(process + "/root" + path); err == nil {
			t.Errorf("the VMM can see %s", path)
		}
	}
	limits := readText(t, process+"/limits")
	for _, name := range []string{"Max file size", "Max open files"} {
		if !regexp.MustCompile(name + ` +\d+ +\d+ `).MatchString(limits) {
			t.Errorf("%s is not limited:\n%s", name, limits)
		}
	}
	for _, limit := range []struct {
		path        string
		least, most int
	}{
		{m.controlFile(t, "memory", "memory.limit_in_bytes", "memory.max"), guestMemory, 2*guestMemory + 400<<20},
		{m.controlFile(t, "cpu", "cpu.cfs_quota_us", "cpu.max"), 100_000, 200_000},
		{m.controlFile(t, "pids", "pids.max", "pids.max"), 8, 256},
	} {
		if n := readNumber(t, limit.path); n < limit.least || n > limit.most {
			t.Errorf("%s is %d, want %d to %d", limit.path, n, limit.least, limit.most)
		}
	}
	if high := m.controlFile(t, "memory", "", "memory.high"); !s.vmm.Info().Emulated && filepath.Base(high) == "memory.high" {
		if n := readNumber(t, high); n <= guestMemory || n >= readNumber(t, filepath.Dir(high)+"/memory.max") {
			t.Errorf("memory.high is %d, want it between the guest's memory and the limit", n)
		}
	}
	if own := cgroupsOf(t, os.Getpid()); strings.Contains(own, m.spec.ID) {
		t.Errorf("this process is in the VM's cgroup:\n%s", own)
	}
}

// checkOpenFiles fails if the VMM could write a file that it has open or mapped,
// other than its disk.
func checkOpenFiles(t *testing.T, m *machine) {
	t.Helper()
	disk := must(os.Stat(m.spec.Disk))(t)
	open := must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.PID())))(t)
	mapped := must(filepath.Glob(fmt.Sprintf("/proc/%d/map_files/*", m.PID())))(t)
	sawMemory := false
	for _, path := range append(open, mapped...) {
		info, err := os.Stat(path)
		name, _ := os.Readlink(path)
		// Each Firecracker has its own copy of the binary, and makes its own network buffers.
		private := name == "/firecracker" || strings.HasPrefix(name, "/memfd:iov_deque") || strings.HasPrefix(name, "anon_inode:")
		if err != nil || !info.Mode().IsRegular() || os.SameFile(info, disk) || private {
			continue
		}
		sawMemory = sawMemory || info.Size() == guestMemory
		if owner(info) == 0 && info.Mode()&0o022 == 0 {
			continue
		}
		f := must(os.OpenFile(path, os.O_RDWR, 0))(t)
		if _, err := f.WriteAt([]byte{0}, 0); err == nil || f.Truncate(0) == nil {
			t.Errorf("the VMM can write %s", name)
		}
		f.Close()
	}
	if !sawMemory {
		t.Error("the VMM does not map the template's memory")
	}
}

func TestCloneIsConfined(t *testing.T) {
	s := setUp(t)
	m := s.start(t, s.spec(t, s.template(t)))
	s.checkConfinement(t, m)
	checkOpenFiles(t, m)
	for _, path := range append(must(filepath.Glob(template.dir+"/*"))(t), template.dir) {
		if info := must(os.Stat(path))(t); owner(info) != 0 || info.Mode()&0o222 != 0 {
			t.Errorf("%s belongs to %d, with mode %v", path, owner(info), info.Mode())
		}
	}
}

func TestMemoryLimitEndsTheVMM(t *testing.T) {
	s := setUp(t)
	m := s.start(t, s.spec(t, s.template(t)))
	stream := m.begin(t, "until [ -e /run/go ]; do sleep 0.2; done; python3 -c 'b\"x\" * (90 << 20)'")
	must(stream.Recv())(t)
	m.begin(t, "sleep 1; : >/run/go")
	// v1 refuses a limit below what it cannot reclaim, so find the least that it takes.
	path := m.controlFile(t, "memory", "memory.limit_in_bytes", "memory.max")
	for limit := 1 << 20; os.WriteFile(path, []byte(strconv.Itoa(limit)), 0) != nil && limit < guestMemory; {
		limit += 4 << 20
	}
	m.expectDeath(t, "lack of memory")
}

func TestDirtyPagesDoNotEndTheVMM(t *testing.T) {
	skipUnlessLong(t, "writes 3 GiB")
	s := setUp(t)
	spec := s.spec(t, saved{})
	check(t, os.Truncate(spec.Disk, 4<<30))
	m := s.start(t, spec)
	// The writes lie past the file system's end, and fill the guest's memory with its page cache.
	for gib := range 3 {
		m.expect(t, fmt.Sprintf("dd if=/dev/zero of=/dev/vdb bs=1M seek=%d count=1024 status=none", 64+gib*1024), "")
	}
}

func TestDiskRateLimit(t *testing.T) {
	s := setUp(t)
	spec := s.spec(t, s.template(t))
	spec.DiskOpsPerSecond = 100
	m := s.start(t, spec)
	// Load can only make this slower, and one second's worth may go at once.
	began := time.Now()
	m.expect(t, "dd if=/dev/vdb of=/dev/null bs=4k count=500 iflag=direct status=none", "")
	if took := time.Since(began); took < 3500*time.Millisecond {
		t.Errorf("500 reads at 100 a second took %v", took)
	}
}

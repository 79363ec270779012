package jailer

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const hybridMounts = `37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
40 36 0:36 /box /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory
44 36 0:40 / /mnt/my\040pids rw - cgroup cgroup rw,pids
`

func TestCgroupPlan(t *testing.T) {
	const own = "8:pids:/a:b\n4:memory:/box/inner\n1:cpu,cpuacct:/\n0::/user\n"
	got := must(parseCgroupMounts(hybridMounts).plan(own, "", "vm"))(t)
	if diff := cmp.Diff(cgroup{Path: "glovebox/vm", Bases: map[string]string{
		"cpu": "/sys/fs/cgroup/cpu,cpuacct", "memory": "/sys/fs/cgroup/memory/inner", "pids": "/mnt/my pids/a:b",
	}}, got); diff != "" {
		t.Error(diff)
	}
	unified := parseCgroupMounts("46 36 0:42 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
	if got := must(unified.plan(own, "/a/b", "vm"))(t); !got.Unified || got.file("pids", "x") != "/sys/fs/cgroup/a/b/vm/x" {
		t.Errorf("on v2: %+v", got)
	}
	for _, parent := range []string{"..", "a/../..", "/", "."} {
		if _, err := unified.plan(own, parent, "vm"); err == nil {
			t.Errorf("accepted the parent %q", parent)
		}
	}
	if _, err := parseCgroupMounts(hybridMounts).plan("4:memory:/outside\n1:cpu:/\n8:pids:/\n", "", "vm"); err == nil {
		t.Error("accepted a cgroup outside the mount")
	}
}

func TestCgroupPlanTakesTheDelegatedUnit(t *testing.T) {
	top := t.TempDir()
	unit := filepath.Join(top, "glovebox.slice/glovebox-vms.service")
	expect := func(parent, want string) {
		t.Helper()
		if got := must(cgroupMounts{"": {point: top}}.plan("", parent, "vm"))(t).file("pids", ""); got != want {
			t.Errorf("with the parent %q: got %s, want %s", parent, got, want)
		}
	}
	expect("", top+"/glovebox/vm")
	check(t, os.MkdirAll(unit, 0o755))
	expect("", unit+"/glovebox/vm")
	expect("glovebox", top+"/glovebox/vm")
}

func TestYoungTSCIsNotSnapshotted(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for release, waits := range map[string]bool{"5.10.0-8": true, "6.1.0-37-cloud-amd64": true, "6.6.99": true, "6.7.0": false, "6.12.48+deb13": false} {
		if err := awaitRestorableTSC(ended, release, time.Now().Add(time.Hour)); (err != nil) != waits {
			t.Errorf("after a boot on %s: %v", release, err)
		}
		check(t, awaitRestorableTSC(ended, release, time.Time{}))
	}
	booted := time.Now().Add(-1400 * time.Millisecond)
	if check(t, awaitRestorableTSC(t.Context(), "6.1.0", booted)); time.Since(booted) < 1500*time.Millisecond {
		t.Error("it did not wait for the rest of 1.5 s")
	}
}

func FuzzCgroupPlan(f *testing.F) {
	f.Add(hybridMounts, "8:pids:/\n4:memory:/box\n1:cpu:/\n", "parent")
	f.Fuzz(func(t *testing.T, mounts, own, parent string) {
		if c, err := parseCgroupMounts(mounts).plan(own, parent, "vm"); err == nil && (!filepath.IsLocal(c.Path) || filepath.Dir(c.Path) == ".") {
			t.Errorf("planned %+v", c)
		}
	})
}

func TestFirecrackerVersions(t *testing.T) {
	for version, ok := range map[string]bool{
		"1.17.0": true, "1.17.0-dev": true, "1.16.2": true, "1.18.1": true, "2.0.0": true,
		"1.16.0": false, "1.16.1": false, "1.16.1-dev": false, "1.9.0": false,
	} {
		if err := checkFirecrackerVersions(version, version); (err == nil) != ok {
			t.Errorf("%s: %v", version, err)
		}
	}
	if checkFirecrackerVersions("1.17.0", "1.17.1") == nil {
		t.Error("accepted a jailer of another version")
	}
}

func TestInstallFollowsItsSources(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	assets, src, inspections := t.TempDir(), create(t, []byte("one")), 0
	get := func() string {
		return must(install(assets, "request", func() (*installation, error) {
			inspections++
			return &installation{Name: QEMU, files: map[string]string{"/usr/bin/program": src.Name()}}, nil
		}))(t)
	}
	first := get()
	if get() != first || inspections != 1 {
		t.Errorf("inspected %d times", inspections)
	}
	must(src.WriteString(" more"))(t)
	second := get()
	if old := must(os.ReadFile(first + "/usr/bin/program"))(t); second == first || string(old) != "one" {
		t.Errorf("after an upgrade, the old copy holds %q", old)
	}
	if must(Open(first, Host{}))(t).Info().Key == must(Open(second, Host{}))(t).Info().Key {
		t.Error("two builds have one key")
	}
	for _, path := range []string{"", "/usr", "/usr/bin/program"} {
		if mode := must(os.Stat(second + path))(t).Mode(); mode&0o027 != 0o005 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
	check(t, os.RemoveAll(second))
	if get() != second {
		t.Error("a removed installation did not come back")
	}
}

func TestUIDStaysReservedForItsVM(t *testing.T) {
	needRoot(t)
	for _, releaseFirst := range []bool{true, false} {
		uid, release, err := AllocateUID()
		check(t, err)
		check(t, claimUID(uid, "vm"))
		if claimUID(uid, "other") == nil {
			t.Error("two VMs have one uid")
		}
		check(t, unclaimUID(uid, "other"))
		steps := []func(){release, func() { check(t, unclaimUID(uid, "vm")) }}
		if !releaseFirst {
			slices.Reverse(steps)
		}
		for i, step := range steps {
			step()
			if _, err := os.Stat(uidPath(uid)); (err == nil) != (i == 0) {
				t.Errorf("release first is %t, after step %d: %v", releaseFirst, i, err)
			}
		}
	}
}

func TestDestroyOfHalfBuiltJails(t *testing.T) {
	host, outside := Host{JailDir: t.TempDir()}, create(t, nil).Name()
	j := must(jailOf(host, "vm"))(t)
	for name, build := range map[string]func() error{
		"no record":   func() error { return nil },
		"torn record": func() error { return os.WriteFile(j.path(recordName), []byte(`{"version":1,"cg`), 0o600) },
		"no cgroup yet": func() error {
			return j.writeRecord(record{Cgroup: cgroup{Path: "a/b", Bases: map[string]string{"pids": t.TempDir()}}})
		},
		"a link out": func() error { return os.Symlink(filepath.Dir(outside), j.path("root")) },
	} {
		check(t, errors.Join(j.create(), build()))
		for range 2 {
			check(t, Destroy(t.Context(), host, Spec{ID: "vm"}))
		}
		if _, err := os.Stat(outside); err != nil || len(must(os.ReadDir(host.JailDir))(t)) > 0 {
			t.Errorf("%s: the jail is still there, or %v", name, err)
		}
	}
	for _, id := range []string{"", ".", "..", "a/b", ".cache"} {
		if Destroy(t.Context(), host, Spec{ID: id}) == nil {
			t.Errorf("accepted the id %q", id)
		}
	}
	check(t, errors.Join(j.create(), os.WriteFile(j.path(recordName), []byte(`{"version":2}`), 0o600)))
	if err := Destroy(t.Context(), host, Spec{ID: "vm"}); err == nil || len(must(os.ReadDir(string(j)))(t)) == 0 {
		t.Errorf("a newer record was not left alone: %v", err)
	}
}

func TestDescribeExit(t *testing.T) {
	const panicked = "noise\r\n[ 1.0] Kernel panic - not syncing: \x1b[2Jboom\r\n[ 1.1] CPU: 0\r\n"
	killed, failed, clean := syscall.WaitStatus(9), syscall.WaitStatus(1<<8), syscall.WaitStatus(0)
	for _, c := range []struct {
		status        *syscall.WaitStatus
		oom           bool
		console, want string
	}{
		{&killed, true, panicked, causeOOM},
		{&killed, false, panicked, "the VMM was killed by SIGKILL"},
		{nil, false, panicked, `guest kernel panic: \x1b[2Jboom`},
		{&failed, false, "a\nb\nc\nd\n", "the VMM exited with status 1: b; c; d"},
		{&clean, false, "", "the guest shut down"},
		{nil, false, "", "the VMM was killed"},
	} {
		if got := describeExit(c.status, c.oom, []byte(c.console)); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestConsoleKeepsTheTail(t *testing.T) {
	c := must(createConsole(filepath.Join(t.TempDir(), consoleName), func([]byte) {}))(t)
	defer c.close()
	w := must(c.writer(os.O_WRONLY))(t)
	defer w.Close()
	must(w.WriteString(strings.Repeat("x", 5*pipeSize) + "end"))(t)
	if tail := string(c.tail()); len(tail) != consoleTail || !strings.HasSuffix(tail, "xend") {
		t.Errorf("kept %d bytes", len(tail))
	}
}

func TestProductionFindings(t *testing.T) {
	checks := func(files map[string]string) (names []string) {
		for _, f := range productionFindings(func(path string) string { return files[filepath.Base(path)] }) {
			names = append(names, f.Check)
		}
		return names
	}
	if got := checks(map[string]string{"active": "1", "run": "1", "swaps": "Filename\n/swap", "osrelease": "6.1.0-9"}); !slices.Equal(got, []string{"smt", "ksm", "swap", "favordynmods"}) {
		t.Errorf("a careless host has %q", got)
	}
	if got := checks(map[string]string{"active": "0", "run": "0", "swaps": "Filename", "osrelease": "6.12.1", "mounts": "cgroup2 rw,favordynmods"}); got != nil {
		t.Errorf("a careful host has %q", got)
	}
}

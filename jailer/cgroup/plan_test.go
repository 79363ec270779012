package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"glovebox/internal/must"
)

const hybridMounts = `37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
40 36 0:36 /box /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory
44 36 0:40 / /mnt/my\040pids rw - cgroup cgroup rw,pids
`

func TestCgroupPlan(t *testing.T) {
	const own = "8:pids:/a:b\n4:memory:/box/inner\n1:cpu,cpuacct:/\n0::/user\n"
	got := must.Get(parseMounts(hybridMounts).plan(own, "", "vm"))(t)
	if diff := cmp.Diff(Group{Path: "glovebox/vm", Bases: map[string]string{
		"cpu": "/sys/fs/cgroup/cpu,cpuacct", "memory": "/sys/fs/cgroup/memory/inner", "pids": "/mnt/my pids/a:b",
	}}, got); diff != "" {
		t.Error(diff)
	}
	unified := parseMounts("46 36 0:42 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
	if got := must.Get(unified.plan(own, "/a/b", "vm"))(t); !got.Unified || got.file("pids", "x") != "/sys/fs/cgroup/a/b/vm/x" {
		t.Errorf("on v2: %+v", got)
	}
	for _, parent := range []string{"..", "a/../..", "/", "."} {
		if _, err := unified.plan(own, parent, "vm"); err == nil {
			t.Errorf("accepted the parent %q", parent)
		}
	}
	if _, err := parseMounts(hybridMounts).plan("4:memory:/outside\n1:cpu:/\n8:pids:/\n", "", "vm"); err == nil {
		t.Error("accepted a cgroup outside the mount")
	}
}

func TestCgroupPlanTakesTheDelegatedUnit(t *testing.T) {
	top := t.TempDir()
	unit := filepath.Join(top, "glovebox.slice/glovebox-vms.service")
	expect := func(parent, want string) {
		t.Helper()
		if got := must.Get(mounts{"": {point: top}}.plan("", parent, "vm"))(t).file("pids", ""); got != want {
			t.Errorf("with the parent %q: got %s, want %s", parent, got, want)
		}
	}
	expect("", top+"/glovebox/vm")
	must.Do(t, os.MkdirAll(unit, 0o755))
	expect("", unit+"/glovebox/vm")
	expect("glovebox", top+"/glovebox/vm")
}

func FuzzCgroupPlan(f *testing.F) {
	f.Add(hybridMounts, "8:pids:/\n4:memory:/box\n1:cpu:/\n", "parent")
	f.Fuzz(func(t *testing.T, mounts, own, parent string) {
		if c, err := parseMounts(mounts).plan(own, parent, "vm"); err == nil && (!filepath.IsLocal(c.Path) || filepath.Dir(c.Path) == ".") {
			t.Errorf("planned %+v", c)
		}
	})
}

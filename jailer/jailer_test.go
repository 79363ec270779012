package jailer

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"glovebox/internal/must"
	"glovebox/jailer/internal/install"
)

func TestInstallFollowsItsSources(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	assets, src, inspections := t.TempDir(), must.TempFile(t, []byte("one")), 0
	get := func() string {
		return must.Get(install.Install(assets, "request", func() (*install.Installation, error) {
			inspections++
			return &install.Installation{Name: QEMU, Files: map[string]string{"/usr/bin/program": src.Name()}}, nil
		}))(t)
	}
	first := get()
	if get() != first || inspections != 1 {
		t.Errorf("inspected %d times", inspections)
	}
	must.Get(src.WriteString(" more"))(t)
	second := get()
	if old := must.Get(os.ReadFile(first + "/usr/bin/program"))(t); second == first || string(old) != "one" {
		t.Errorf("after an upgrade, the old copy holds %q", old)
	}
	if must.Get(Open(first, Host{}))(t).Info().Key == must.Get(Open(second, Host{}))(t).Info().Key {
		t.Error("two builds have one key")
	}
	for _, path := range []string{"", "/usr", "/usr/bin/program"} {
		if mode := must.Get(os.Stat(second + path))(t).Mode(); mode&0o027 != 0o005 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
	must.Do(t, os.RemoveAll(second))
	if get() != second {
		t.Error("a removed installation did not come back")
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

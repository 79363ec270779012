package jailer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	defaultCgroupParent = "glovebox"
	// delegatedCgroup is the part of a v2 hierarchy that systemd hands to Glovebox.
	// It exists while packaging/glovebox-vms.service runs.
	delegatedCgroup = "glovebox.slice/glovebox-vms.service"
)

var controllers = []string{"memory", "cpu", "pids"}

// cgroupMount is where a hierarchy is mounted, and which of its cgroups is there.
type cgroupMount struct{ point, root string }

// cgroupMounts are keyed by v1 controller, and by "" for the v2 hierarchy.
type cgroupMounts map[string]cgroupMount

var hostCgroups = sync.OnceValues(func() (cgroupMounts, error) {
	data, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	mounts := parseCgroupMounts(string(data))
	if _, v1 := mounts["memory"]; v1 {
		delete(mounts, "")
		return mounts, requireControllers(func(name string) bool { return mounts[name].point != "" })
	}
	unified, ok := mounts[""]
	if !ok {
		return nil, errors.New("no cgroup file system is mounted: mount cgroup2 on /sys/fs/cgroup")
	}
	if data, err = os.ReadFile(filepath.Join(unified.point, "cgroup.controllers")); err != nil {
		return nil, err
	}
	return mounts, requireControllers(func(name string) bool { return slices.Contains(strings.Fields(string(data)), name) })
})

func requireControllers(has func(string) bool) error {
	for _, name := range controllers {
		if !has(name) {
			return fmt.Errorf("the %s cgroup controller is not available: enable it in the kernel, or delegate it to this container", name)
		}
	}
	return nil
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func parseCgroupMounts(mountinfo string) cgroupMounts {
	mounts := cgroupMounts{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, fs := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(fs) < 3 || fs[0] != "cgroup" && fs[0] != "cgroup2" {
			continue
		}
		names := []string{""}
		if fs[0] == "cgroup" {
			names = strings.Split(fs[2], ",")
		}
		for _, name := range names {
			if _, seen := mounts[name]; !seen || strings.HasPrefix(mount[4], "/sys/fs/cgroup") {
				mounts[name] = cgroupMount{point: unescapeMount.Replace(mount[4]), root: unescapeMount.Replace(mount[3])}
			}
		}
	}
	return mounts
}

// planCgroup names a VM's cgroups, and makes nothing.
func planCgroup(parent, name string) (cgroup, error) {
	mounts, err := hostCgroups()
	if err != nil {
		return cgroup{}, err
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return cgroup{}, err
	}
	return mounts.plan(string(own), parent, name)
}

func (m cgroupMounts) plan(own, parent, name string) (cgroup, error) {
	chosen := parent != ""
	parent = filepath.Clean(strings.TrimPrefix(cmp.Or(parent, defaultCgroupParent), "/"))
	if !filepath.IsLocal(parent) || parent == "." {
		return cgroup{}, fmt.Errorf("the cgroup parent %q is not a name such as %q", parent, defaultCgroupParent)
	}
	c := cgroup{Path: filepath.Join(parent, name), Bases: map[string]string{}}
	if unified, ok := m[""]; ok {
		// A v2 cgroup that has processes, as ours does, cannot have limited children.
		c.Unified = true
		base := filepath.Join(unified.point, delegatedCgroup)
		if _, err := os.Stat(base); chosen || err != nil {
			base = unified.point
		}
		for _, controller := range controllers {
			c.Bases[controller] = base
		}
		return c, nil
	}
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		for _, controller := range controllers {
			if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
				if rel, err := filepath.Rel(m[controller].root, fields[2]); err == nil && filepath.IsLocal(rel) {
					c.Bases[controller] = filepath.Join(m[controller].point, rel)
				}
			}
		}
	}
	return c, requireControllers(func(name string) bool { return c.Bases[name] != "" })
}

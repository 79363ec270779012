package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	defaultParent = "glovebox"
	// delegatedCgroup is the part of a v2 hierarchy that systemd hands to Glovebox.
	// It exists while packaging/glovebox-vms.service runs.
	delegatedCgroup = "glovebox.slice/glovebox-vms.service"
)

var controllers = []string{"memory", "cpu", "pids"}

// mount is where a hierarchy is mounted, and which of its cgroups is there.
type mount struct{ point, root string }

// mounts are keyed by v1 controller, and by "" for the v2 hierarchy.
type mounts map[string]mount

var hostMounts = sync.OnceValues(func() (mounts, error) {
	data, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	found := parseMounts(string(data))
	if _, v1 := found["memory"]; v1 {
		delete(found, "")
		return found, requireControllers(func(name string) bool { return found[name].point != "" })
	}
	unified, ok := found[""]
	if !ok {
		return nil, errors.New("no cgroup file system is mounted: mount cgroup2 on /sys/fs/cgroup")
	}
	if data, err = os.ReadFile(filepath.Join(unified.point, "cgroup.controllers")); err != nil {
		return nil, err
	}
	return found, requireControllers(func(name string) bool { return slices.Contains(strings.Fields(string(data)), name) })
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

func parseMounts(mountinfo string) mounts {
	found := mounts{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		fields, fs := strings.Fields(before), strings.Fields(after)
		if len(fields) < 5 || len(fs) < 3 || fs[0] != "cgroup" && fs[0] != "cgroup2" {
			continue
		}
		names := []string{""}
		if fs[0] == "cgroup" {
			names = strings.Split(fs[2], ",")
		}
		for _, name := range names {
			if _, seen := found[name]; !seen || strings.HasPrefix(fields[4], "/sys/fs/cgroup") {
				found[name] = mount{point: unescapeMount.Replace(fields[4]), root: unescapeMount.Replace(fields[3])}
			}
		}
	}
	return found
}

// Plan names a group, and makes nothing. parent defaults to "glovebox". It lies
// under this process's own cgroup on a v1 host, and at the top on a v2 host.
// There the default lies in the cgroup of glovebox-vms.service, while that unit runs.
func Plan(parent, name string) (Group, error) {
	found, err := hostMounts()
	if err != nil {
		return Group{}, err
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	return found.plan(string(own), parent, name)
}

func (m mounts) plan(own, parent, name string) (Group, error) {
	chosen := parent != ""
	parent = filepath.Clean(strings.TrimPrefix(cmp.Or(parent, defaultParent), "/"))
	if !filepath.IsLocal(parent) || parent == "." {
		return Group{}, fmt.Errorf("the cgroup parent %q is not a name such as %q", parent, defaultParent)
	}
	c := Group{Path: filepath.Join(parent, name), Bases: map[string]string{}}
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

// Unwritable returns a hierarchy in which this process cannot make the group, or "".
func (c Group) Unwritable() string {
	for _, dir := range c.bases() {
		if unix.Access(dir, unix.W_OK) != nil {
			return dir
		}
	}
	return ""
}

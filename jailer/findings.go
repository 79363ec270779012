package jailer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/jailer/cgroup"
	"glovebox/jailer/internal/host"
)

// Finding is something to change on a host.
type Finding struct {
	// Check is one of "kernel", "jail-folder", "cgroups", "smt", "ksm", "swap" and "favordynmods".
	Check   string `json:"check"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
	// Fatal means that VMs cannot start. The rest is advice for production.
	Fatal bool `json:"fatal"`
}

// Findings checks what jails need of the host, and what Firecracker's guide for
// production hosts asks for. It changes nothing.
func Findings(where Host) []Finding {
	var found []Finding
	if release := host.KernelRelease(); host.CompareVersion(release, 5, 10, 0) < 0 {
		found = append(found, Finding{"kernel", "Linux " + release + " lacks system calls that jails need", "use Linux 5.10 or later", true})
	}
	found = append(found, jailFolderFindings(where.JailDir)...)
	if c, err := cgroup.Plan(where.CgroupParent, "check"); err != nil {
		problem, fix, _ := strings.Cut(err.Error(), ": ")
		found = append(found, Finding{"cgroups", problem, fix, true})
	} else if dir := c.Unwritable(); dir != "" {
		found = append(found, Finding{"cgroups", "no cgroup can be made in " + dir, "run as root, with the cgroup file system mounted for writing", true})
	}
	return append(found, productionFindings(func(path string) string {
		data, _ := os.ReadFile(path)
		return strings.TrimSpace(string(data))
	})...)
}

func jailFolderFindings(dir string) (found []Finding) {
	// The directory is made on first use, on the file system of its nearest parent.
	var st unix.Statfs_t
	for at := dir; unix.Statfs(at, &st) != nil; at = filepath.Dir(at) {
		if at == filepath.Dir(at) {
			return nil
		}
	}
	for _, option := range []struct {
		name string
		set  bool
	}{{"nodev", st.Flags&unix.ST_NODEV != 0}, {"noexec", st.Flags&unix.ST_NOEXEC != 0}} {
		if option.set {
			found = append(found, Finding{
				"jail-folder", fmt.Sprintf("%s is on a file system mounted %s, where Firecracker cannot run", dir, option.name),
				"choose another --state-dir, or mount it without " + option.name, true,
			})
		}
	}
	return found
}

func productionFindings(read func(path string) string) (found []Finding) {
	if read("/sys/devices/system/cpu/smt/active") == "1" {
		found = append(found, Finding{"smt", "SMT is on, so guests that share a core have side channels to each other", "add nosmt to the kernel's command line", false})
	}
	if read("/sys/kernel/mm/ksm/run") == "1" {
		found = append(found, Finding{"ksm", "kernel samepage merging is on, which can reveal what another guest's memory holds", "echo 0 > /sys/kernel/mm/ksm/run", false})
	}
	if strings.Contains(read("/proc/swaps"), "\n") {
		found = append(found, Finding{"swap", "swap is on, so guest memory and credentials can reach the disk", "run swapoff -a and remove swap from /etc/fstab, or encrypt it", false})
	}
	if host.CompareVersion(read("/proc/sys/kernel/osrelease"), 6, 1, 0) >= 0 &&
		!strings.Contains(read("/proc/self/mounts"), "favordynmods") && read("/sys/module/kvm/parameters/nx_huge_pages") != "never" {
		found = append(found, Finding{
			"favordynmods", "cgroups are mounted without favordynmods, which can slow the creation of each KVM guest",
			"mount -o remount,favordynmods /sys/fs/cgroup (cgroup v2), or boot with cgroup_favordynmods=true (v1)", false,
		})
	}
	return found
}

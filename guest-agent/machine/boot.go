// Package machine is the guest's init: it turns a bare kernel and an OCI root into
// a machine that can run commands, and later gives that machine its identity.
//
// Boot knows nothing of a session, because its result becomes a template.
package machine

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/account"
)

const deviceWait = time.Minute

// Machine is a booted guest.
type Machine struct {
	// Serial says that the host is on the serial port and not on vsock.
	Serial bool
	// FreshDisk says that this is the scratch disk's first boot.
	FreshDisk bool
	// Accounts are the root's users.
	Accounts *account.Database
	// Workload is the cgroup for everything that the agent starts, and MaxPids
	// the share of it that one command may take.
	Workload string
	MaxPids  int

	writable, hasModules bool
	// volumes are the image's directories that take writes on any root.
	volumes []string
	// stage holds the mounts that the root is made of. Once the root is entered it
	// has no path but that of a descriptor.
	stage    string
	layer    *layer
	identity identity
	stores   stores
	homes    map[string]bool
	settled  *userHome
}

// Boot must run once, as PID 1 in the initramfs.
func Boot() (*Machine, error) {
	m := &Machine{stage: "/stage", Accounts: account.NewDatabase("/etc"), homes: map[string]bool{}}
	unix.Umask(0o022)
	for _, step := range []struct {
		what string
		run  func() error
	}{
		{"mount the kernel's file systems", mountKernel},
		{"read the kernel's arguments", m.readArguments},
		{"load modules", loadBootModules},
		{"mount the drives", m.mountDrives},
		{"generate the root's top layer", m.generateLayer},
		{"make a place for the modules", m.placeModules},
		{"make places for the volumes", m.placeVolumes},
		{"mount the root", m.mountRoot},
		{"set up the devices", setUpDevices},
		{"enter the root", m.enterRoot},
		{"open the usual places to writes", m.openUsualPlaces},
		{"mount the volumes", m.mountVolumes},
		{"offer the modules", m.offerModules},
		{"find the trust stores", m.findStores},
		{"tune the kernel", tuneKernel},
		{"limit the workload", m.limitWorkload},
		{"configure the network", configureNetwork},
	} {
		if err := step.run(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return m, nil
}

func (m *Machine) readArguments() error {
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	for arg := range strings.FieldsSeq(string(line)) {
		switch name, value, _ := strings.Cut(arg, "="); name {
		case "glovebox.channel":
			m.Serial = value == "serial"
		case "glovebox.root":
			m.writable = value == "rw"
		case "glovebox.modules":
			m.hasModules = true
		case "glovebox.volume":
			dir, err := url.PathUnescape(value)
			if err != nil {
				return err
			}
			m.volumes = append(m.volumes, dir)
		}
	}
	return nil
}

// await polls for a device, which the kernel may still be probing.
func await(what string, found func() bool) error {
	for deadline := time.Now().Add(deviceWait); !found(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%s did not appear; the kernel needs the virtio-mmio driver and this device's", what)
		}
	}
	return nil
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// Halt ends the VM. On x86 only a reboot makes the VMM exit.
func Halt() {
	// The console is slower than the reboot.
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

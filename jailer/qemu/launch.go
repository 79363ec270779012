package qemu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/host"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/jail"
)

// The descriptors that QEMU inherits, after the standard three.
const (
	monitorFD = 3 + iota
	serialFD
	tapFD
	memoryFD
)

// EmulatedCPU is QEMU's -cpu for an emulated machine. It leaves out what makes
// emulation slower: a fifth level of page tables, and copying by single bytes.
const EmulatedCPU = "max,la57=off,erms=off,fsrm=off"

// EmulatedKernelArgs suit Linux on EmulatedCPU. Such a guest reads the host's TSC,
// and may hang trying to calibrate it. Its kernel must not use CMPXCHG16B, after which
// QEMU 7.2 can leave another value's bits in the flags. Programs are still offered it.
func EmulatedKernelArgs() string {
	return fmt.Sprintf("tsc=reliable tsc_early_khz=%d no_timer_check mitigations=off cryptomgr.notests clearcpuid=cx16", host.CPU().TSCKHz())
}

// launch starts QEMU with its CPUs stopped.
func (v *VM) launch() error {
	dir := v.Dir.Path(filesDir)
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755), os.Mkdir(v.Dir.Path("root"), 0o700)); err != nil {
		return err
	}
	if err := v.Populate(dir); err != nil {
		return err
	}
	fileSize, err := v.FileSizeLimit()
	if err != nil {
		return err
	}
	memory, err := v.memory()
	if err != nil {
		return err
	}
	var files hostfile.Set
	defer files.Close()
	// With no reader, a write to the console fails at once and QEMU drops it. If
	// QEMU were a reader itself, a full FIFO would stall the guest's UART.
	if err := errors.Join(
		files.Add(os.Open(os.DevNull)),
		files.Add(v.OpenConsole(unix.O_WRONLY)),
		files.Add(v.OpenConsole(unix.O_WRONLY)),
		files.Add(hostfile.ListenSocket(v.Dir.Path(monitorSocket))),
		files.Add(hostfile.ListenSocket(v.Dir.Path(serialSocket))),
	); err != nil {
		return err
	}

	c := &jail.Command{Argv: v.arguments(v.dir), Dir: dir}
	if !v.Bare {
		c = &jail.Command{Argv: v.arguments("/"), Dir: "/" + filesDir}
		c.Sys.Cloneflags = unix.CLONE_NEWPID
		c.Sys.Credential = &syscall.Credential{Uid: uint32(v.Spec.UID), Gid: uint32(v.Spec.UID)}
		c.After = func(pid int) error { return limitResources(pid, v.Spec.UID, fileSize) }
	}
	c.Before = func() error {
		if err := jail.EnterNetNS(v.Spec.NetNS); err != nil {
			return err
		}
		if err := files.Add(openTap()); err != nil {
			return err
		}
		if c.Files = slices.Clone(files); memory != nil {
			c.Files = append(c.Files, memory.File)
		}
		if v.Bare {
			return nil
		}
		if memory.sealed() && v.hasBalloon() {
			if err := skipMemoryPunches(); err != nil {
				return err
			}
		}
		return confineThread(v.dir, dir, v.Dir.Path("root"))
	}
	p, err := v.Spawn(c)
	if p != nil {
		v.Watch(p)
	}
	return err
}

// memory returns the file behind the guest's memory, or nil for private memory.
func (v *VM) memory() (*memoryFile, error) {
	switch {
	case v.Source.Mapped():
		file, release, err := holdMemoryOf(v.Source)
		if err == nil {
			v.ram = file
			v.OnRelease(release)
		}
		return file, err
	case v.Source == nil && v.Spec.Template:
		file, err := newMemoryFile("glovebox-memory", sizeSeals, func(f *os.File) error { return f.Truncate(v.Spec.MemoryBytes) })
		if err == nil {
			v.ram = file
			v.OnRelease(func() { file.Close() })
		}
		return file, err
	}
	return nil, nil
}

// arguments is QEMU's command line, for an installation seen at root.
func (v *VM) arguments(root string) []string {
	spec := v.Spec
	memory := "memory-backend-ram"
	if v.ram != nil {
		memory = fmt.Sprintf("memory-backend-file,mem-path=/proc/self/fd/%d,share=%s", memoryFD, map[bool]string{true: "on", false: "off"}[!v.ram.sealed()])
	}
	drive := fmt.Sprintf("if=none,format=raw,file.locking=off,throttling.bps-total=%d,throttling.iops-total=%d", spec.DiskBytesPerSecond, spec.DiskOpsPerSecond)
	cache := "writeback"
	if spec.Throwaway || v.Bare {
		cache = "unsafe"
	}
	var discard, discardLimits string
	if v.hasBalloon() {
		discard = ",discard=unmap"
		discardLimits = fmt.Sprintf(",max-discard-sectors=%[1]d,max-write-zeroes-sectors=%[1]d", maxDiskPunch/512)
	}
	args := []string{
		filepath.Join(root, v.binary), "-name", spec.ID, "-S",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-L", filepath.Join(root, firmwareDir),
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		// Merging equal pages would let one guest probe another's memory.
		"-machine", "microvm,rtc=on,memory-backend=ram,mem-merge=off,dump-guest-core=off",
		"-accel", "tcg,thread=single,tb-size=64", "-cpu", EmulatedCPU, "-smp", strconv.Itoa(spec.VCPUs),
		"-m", fmt.Sprintf("%dM", spec.MemoryBytes>>20),
		"-object", fmt.Sprintf("%s,id=ram,size=%d", memory, spec.MemoryBytes),
		"-global", "virtio-mmio.force-legacy=false",
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d,server=on,wait=off", monitorFD),
		"-mon", "chardev=monitor,mode=control",
		"-drive", "id=root,file=" + jail.RootName + ",readonly=on," + drive,
		"-device", "virtio-blk-device,drive=root",
		// By default, a full disk on the host would pause the guest for good.
		"-drive", "id=disk,file=" + jail.DiskName + ",werror=report,cache=" + cache + discard + "," + drive,
		"-device", "virtio-blk-device,drive=disk" + discardLimits,
		"-netdev", fmt.Sprintf("tap,id=net,fd=%d", tapFD),
		"-device", "virtio-net-device,netdev=net,guest_announce=off,mac=" + jail.GuestMAC,
		"-chardev", fmt.Sprintf("socket,id=agent,fd=%d,server=on,wait=off", serialFD),
		"-device", "virtio-serial-device,max_ports=2",
		"-device", "virtserialport,chardev=agent,name=" + jail.SerialPortName,
	}
	// What an older snapshot may lack comes last, which leaves the other devices their addresses.
	if v.hasBalloon() {
		// A clone's freed pages read as its template's, so a guest must not be promised zeros.
		args = append(args, "-device", "virtio-balloon-device,free-page-reporting=on,page-poison=off,id="+balloonID)
	}
	if spec.Modules != "" {
		args = append(args, "-drive", "id=modules,file="+jail.ModulesName+",readonly=on,"+drive, "-device", "virtio-blk-device,drive=modules")
	}
	if v.Source != nil {
		// A snapshot holds the ROM that loaded its kernel, and needs a place for it.
		return append(args, "-incoming", "defer", "-option-rom", "pvh.bin", "-option-rom", "linuxboot_dma.bin")
	}
	// With random addresses QEMU would translate every program again each time that
	// it runs, which doubles the time of a short command.
	kernelArgs := append([]string{"console=ttyS0 quiet reboot=t panic=-1 norandmaps glovebox.channel=serial", EmulatedKernelArgs()}, spec.KernelArgs...)
	return append(args, "-kernel", jail.KernelName, "-initrd", jail.InitramfsName, "-append", strings.Join(kernelArgs, " "))
}

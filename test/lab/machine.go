package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/termsafe"
	"glovebox/jailer/qemu"
	"glovebox/test/lab/job"
)

// machine is the emulated KVM host. It has no network device.
type machine struct {
	kernel, initramfs, disk, work string
	memoryMiB                     int
	// server boots systemd from the disk, can reboot, and sees none of the host's files.
	server bool
}

func (m *machine) run(ctx context.Context) (status int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	log, err := os.Create(filepath.Join(m.work, "log"))
	if err != nil {
		return 0, err
	}
	defer log.Close()
	start := func(path string, args []string, files ...*os.File) (stop func(), err error) {
		cmd := exec.CommandContext(ctx, path, args...)
		cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.Dir = log, log, files, m.work
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		err = cmd.Start()
		for _, f := range files {
			f.Close()
		}
		return func() {
			cancel()
			_ = cmd.Wait()
		}, err
	}

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	reports := os.NewFile(uintptr(pair[0]), "reports")
	defer reports.Close()
	files := []*os.File{os.NewFile(uintptr(pair[1]), "port")}

	if !m.server {
		virtiofsd, args, err := findVirtiofsd()
		if err != nil {
			return 0, err
		}
		listening, connected, err := socketWithClient(m.work)
		if err != nil {
			return 0, err
		}
		stop, err := start(virtiofsd, args, listening)
		if err != nil {
			return 0, err
		}
		defer stop()
		files = append(files, connected)
	}
	stop, err := start("qemu-system-x86_64", m.arguments(), files...)
	if err != nil {
		return 0, fmt.Errorf("%w (on Debian or Ubuntu: apt-get install qemu-system-x86)", err)
	}
	defer stop()
	go keepAwake(reports)

	for in := json.NewDecoder(reports); ; {
		var message job.Message
		if in.Decode(&message) != nil {
			break
		}
		os.Stdout.Write(message.Stdout)
		os.Stderr.Write(message.Stderr)
		if message.Exit != nil {
			return *message.Exit, nil
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else {
		err = errors.New("the machine stopped before its job did")
	}
	text, _ := os.ReadFile(log.Name())
	text = bytes.ReplaceAll(text[max(0, len(text)-8<<10):], []byte("\r"), nil)
	return 0, fmt.Errorf("%w. The end of its console:\n%s", err, termsafe.Text(string(text)))
}

// keepAwake interrupts the machine each second, until the port is closed. QEMU can
// lose a timer's interrupt, and an idle machine then sleeps until it gets another.
func keepAwake(port *os.File) {
	for range time.Tick(time.Second) {
		if _, err := port.Write([]byte{0}); err != nil {
			return
		}
	}
}

// arguments expects the reports on descriptor 3, and virtiofsd on 4.
func (m *machine) arguments() []string {
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-nic", "none",
		"-machine", "q35,memory-backend=ram,sata=off,smbus=off,smm=off", "-m", fmt.Sprint(m.memoryMiB),
		"-object", fmt.Sprintf("memory-backend-memfd,id=ram,size=%dM,share=on", m.memoryMiB),
		// With two emulated CPUs, the kernel crashes while it patches its own code.
		"-accel", "tcg", "-cpu", qemu.EmulatedCPU, "-smp", "1",
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", "socket,id=reports,fd=3", "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=reports",
		"-drive", "if=virtio,format=raw,cache=unsafe,file=" + filepath.Base(m.disk),
		"-kernel", m.kernel, "-initrd", m.initramfs,
	}
	kernelArgs := "console=ttyS0 quiet init_on_alloc=0 " + qemu.EmulatedKernelArgs()
	if m.server {
		return append(args, "-append", kernelArgs+" root=/dev/vda rw systemd.show_status=true")
	}
	return append(args, "-no-reboot", "-append", kernelArgs+" panic=-1",
		"-chardev", "socket,id=share,fd=4", "-device", "vhost-user-fs-pci,chardev=share,tag="+job.ShareTag)
}

// findVirtiofsd takes QEMU's old server or the separate one that replaced it.
func findVirtiofsd() (path string, args []string, err error) {
	for _, name := range []string{"virtiofsd", "/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd", "/usr/lib/virtiofsd"} {
		if path, err = exec.LookPath(name); err != nil {
			continue
		}
		if help, _ := exec.Command(path, "--help").CombinedOutput(); bytes.Contains(help, []byte("--shared-dir")) {
			return path, []string{"--fd=3", "--shared-dir=/", "--cache=always", "--sandbox=none"}, nil
		}
		return path, []string{"--fd=3", "-o", "source=/,cache=always,sandbox=chroot", "--rlimit-nofile=0"}, nil
	}
	return "", nil, errors.New("virtiofsd is missing: install the virtiofsd package, or on Debian 12 qemu-system-common")
}

// socketWithClient returns a listening socket and a connection that waits in its
// queue, so neither side has to wait for the other to start.
func socketWithClient(dir string) (listening, connected *os.File, err error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	defer folder.Close()
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/share.sock", folder.Fd())}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	if listening, err = listener.File(); err != nil {
		return nil, nil, err
	}
	connected, err = conn.File()
	return listening, connected, err
}

package images

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/images/boot"
	"glovebox/internal/filelock"
)

// guestModules is what the agent loads at boot, on either VMM. The rest wait on a drive.
var guestModules = []string{
	"virtio_mmio", "virtio_blk", "virtio_net", "virtio_console", "vmw_vsock_virtio_transport", "overlay", "squashfs",
	"ptp_kvm", "virtio_balloon",
}

// An index's time is that of its last use, to within bootMarkPeriod. After
// bootRetention it goes, with the files that no other names. No restore needs them.
const (
	bootMarkPeriod = 24 * time.Hour
	bootRetention  = 7 * 24 * time.Hour
)

// Boot is a kernel and an initramfs. Both files are read-only and never change.
type Boot struct {
	Kernel    string
	Initramfs string
	// Modules is for ModulesPath, and is empty for a kernel that cannot use Debian's.
	Modules string
	// Key hashes both files.
	Key           string
	KernelRelease string
}

// bootRecord remembers what one agent file and kernel gave, by content hash.
type bootRecord struct {
	header
	Kernel    string `json:"kernel"`
	Custom    bool   `json:"custom,omitempty"`
	Initramfs string `json:"initramfs"`
	Release   string `json:"release"`
	Modules   string `json:"modules,omitempty"`
}

func (s *Store) bootFiles(r bootRecord) Boot {
	kernel := s.path("kernels", r.Kernel, "vmlinux")
	if r.Custom {
		kernel = s.path("boot", r.Kernel+".vmlinux")
	}
	return Boot{kernel, s.path("boot", r.Initramfs+".cpio"), r.Modules, hashBytes([]byte(r.Kernel + r.Initramfs)), r.Release}
}

// Boot returns the files that boot this agent, and builds them on first use.
// kernelOverride, if not empty, is an ELF kernel or a bzImage to use in place
// of Debian's. It gets Debian's modules only if it is of the same release.
func (s *Store) Boot(agentPath, kernelOverride string) (Boot, error) {
	kernel, err := s.Kernel()
	if err != nil && kernelOverride == "" {
		return Boot{}, err
	}
	agentID, err := fileIdentity(agentPath)
	if err != nil {
		return Boot{}, fmt.Errorf("the guest agent %s: %w; `make build` puts glovebox-agent beside glovebox", agentPath, err)
	}
	var overrideID string
	if kernelOverride != "" {
		if overrideID, err = fileIdentity(kernelOverride); err != nil {
			return Boot{}, fmt.Errorf("--kernel %s: %w", kernelOverride, err)
		}
	}
	index := s.path("boot", hashBytes(fmt.Appendln(nil, kernel.digest, agentID, overrideID, guestModules))+".json")
	if b, ok := s.cachedBoot(index); ok && usedWithin(index, bootMarkPeriod) {
		return b, nil
	}
	b, err := s.buildBoot(index, kernel, agentPath, kernelOverride)
	return b, s.withDiskFix(err)
}

func (s *Store) cachedBoot(index string) (Boot, bool) {
	var r bootRecord
	if readRecord(index, &r) != nil {
		return Boot{}, false
	}
	b := s.bootFiles(r)
	return b, exists(b.Kernel) && exists(b.Initramfs) && (b.Modules == "" || exists(s.ModulesPath(b.Modules)))
}

func usedWithin(index string, period time.Duration) bool {
	info, err := os.Stat(index)
	return err == nil && time.Since(info.ModTime()) < period
}

// collectBoot removes nothing if a recent index is unreadable, and leaves what it
// cannot remove for the next time. The caller has the lock "boot".
func (s *Store) collectBoot() {
	entries, _ := os.ReadDir(s.path("boot"))
	wanted := map[string]bool{}
	for _, e := range entries {
		if index := s.path("boot", e.Name()); filepath.Ext(index) == ".json" && usedWithin(index, bootRetention) {
			var r bootRecord
			if readRecord(index, &r) != nil {
				return
			}
			b := s.bootFiles(r)
			wanted[index], wanted[b.Kernel], wanted[b.Initramfs] = true, true, true
		}
	}
	for _, e := range entries {
		if path := s.path("boot", e.Name()); !wanted[path] {
			_ = os.Remove(path)
		}
	}
}

// fileIdentity changes whenever a file's content may have.
func fileIdentity(path string) (string, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return "", err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size > boot.MaxKernelBytes {
		return "", fmt.Errorf("not a regular file of at most %d MiB", boot.MaxKernelBytes>>20)
	}
	return fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim), nil
}

func (s *Store) buildBoot(index string, kernel Kernel, agentPath, override string) (Boot, error) {
	ctx := context.Background()
	if err := s.create(); err != nil {
		return Boot{}, err
	}
	lock, err := s.lock(ctx, "boot", filelock.Exclusive)
	if err != nil {
		return Boot{}, err
	}
	defer lock.Release()
	defer s.collectBoot()
	if b, ok := s.cachedBoot(index); ok {
		return b, os.Chtimes(index, time.Time{}, time.Now())
	}
	work, done, err := s.work(ctx)
	if err != nil {
		return Boot{}, err
	}
	defer done()
	agent, err := readAgent(agentPath)
	if err != nil {
		return Boot{}, err
	}
	r := bootRecord{header: header{formatVersion}, Kernel: kernel.digest, Release: kernel.Release}
	var custom []byte
	if override != "" {
		if custom, err = os.ReadFile(override); err == nil {
			custom, err = boot.KernelELF(custom)
		}
		if err != nil {
			return Boot{}, fmt.Errorf("--kernel %s: %w", override, err)
		}
		r.Kernel, r.Custom, r.Release = hashBytes(custom), true, boot.KernelRelease(custom)
	}
	var modules []boot.Module
	if r.Release == kernel.Release {
		if modules, err = boot.LoadModules(kernel.ModulesDir, guestModules...); err != nil {
			return Boot{}, err
		}
		if err := s.ensureModules(ctx, work, kernel.digest); err != nil {
			return Boot{}, err
		}
		r.Modules = kernel.digest
	}
	var archive boot.Initramfs
	archive.Console()
	archive.File("init", 0o755, agent)
	archive.Modules(modules)
	initramfs := archive.Finish()
	r.Initramfs = hashBytes(initramfs)
	b := s.bootFiles(r)
	for path, data := range map[string][]byte{b.Kernel: custom, b.Initramfs: initramfs} {
		if data != nil && !exists(path) {
			if err := writeFile(work, path, data); err != nil {
				return Boot{}, err
			}
		}
	}
	return b, writeRecord(work, index, r)
}

// readAgent refuses a program that could only make the guest's kernel panic.
func readAgent(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || f.Machine != elf.EM_X86_64 || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("the guest agent %s is not a static x86-64 program: build it with `make build`, or CGO_ENABLED=0", path)
	}
	return data, nil
}

package containment

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/images"
	"glovebox/internal/transport"
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
	"glovebox/jailer/qemu"
)

// Paths in the range.
const (
	binDir    = "/usr/local/bin/"
	assetsDir = "/var/lib/glovebox/assets/"
	socket    = "/var/lib/glovebox/state/" + transport.SocketName
	kernel    = "/var/lib/glovebox/kernel"
	project   = rangehost.Home + "/projects/app"
	outDir    = rangehost.Home + "/out"
)

const (
	rootSize = 2 << 30
	// This also holds Docker's image, a copy of the base image in it, and room for a snapshot on Firecracker.
	nestedRootSize = 4 << 30
)

// hostFiles is all that a range takes from the real machine: programs and stock assets.
type hostFiles struct {
	rangehost.Config
	// vmm is nil when no target is Glovebox.
	vmm *VMMInfo
	// image is the guests' root, in the range.
	image string
}

func findHostFiles(o Options, targets []*target) (hostFiles, error) {
	h := hostFiles{Config: rangehost.Config{Size: rootSize, Copies: map[string]string{}, CgroupParent: o.CgroupParent}}
	store, err := images.Open(o.AssetsDir)
	if err != nil {
		return h, err
	}
	base, err := store.Resolve(images.Shared, images.Base)
	if err != nil {
		return h, err
	}
	h.Image = base.Path
	for _, t := range targets {
		if t.program == "" {
			continue
		}
		if err := h.addProgram(t.program); err != nil {
			return h, fmt.Errorf("the target %s: %w", t.name, err)
		}
	}
	for _, path := range o.Copies {
		if path, err = filepath.Abs(path); err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return h, fmt.Errorf("--copy: %w", err)
		}
		h.Copies[path] = path
		h.addLibraries(path)
	}
	if slices.ContainsFunc(targets, func(t *target) bool { return t.glovebox }) {
		stock := []string{images.Base}
		if slices.ContainsFunc(targets, func(t *target) bool { return t.nested != "" }) {
			stock, h.Size = append(stock, images.Docker), nestedRootSize
		}
		err = h.addGlovebox(o, store, stock)
	}
	return h, err
}

func (h *hostFiles) addProgram(name string) error {
	path, err := exec.LookPath(name)
	if err != nil {
		return fmt.Errorf("%w: install it, or give its path", err)
	}
	if strings.Contains(name, "/") {
		if !filepath.IsAbs(name) {
			return fmt.Errorf("%s is relative, and the range has other directories: give its whole path", name)
		}
		h.Copies[path] = path
	} else {
		h.Copies[binDir+name] = path
	}
	h.addLibraries(path)
	return nil
}

var libraryPath = regexp.MustCompile(`=> (/\S+)`)

func (h *hostFiles) addLibraries(program string) {
	f, err := elf.Open(program)
	if err != nil {
		return
	}
	f.Close()
	listing, _ := exec.Command("ldd", program).Output() // it fails for a static program
	for _, m := range libraryPath.FindAllSubmatch(listing, -1) {
		h.Libraries = append(h.Libraries, string(m[1]))
	}
}

func (h *hostFiles) addGlovebox(o Options, store *images.Store, stockImages []string) error {
	stock, err := store.Portable(stockImages...)
	if err != nil {
		return err
	}
	for _, path := range stock {
		h.Copies[assetsDir+path] = filepath.Join(o.AssetsDir, path)
	}
	h.image = assetsDir + strings.TrimPrefix(h.Image, o.AssetsDir+"/")
	self, err := os.Executable()
	if err != nil {
		return err
	}
	beside := func(name string) string { return filepath.Join(filepath.Dir(self), name) }
	h.Copies[binDir+"glovebox-agent"] = cmp.Or(o.Agent, beside("glovebox-agent"))
	// The daemon says so itself if one of these is missing.
	for _, program := range []string{beside(gatewayName), beside("glovebox-front"), "mksquashfs", "/sbin/mkfs.ext4", "/usr/sbin/mkfs.ext4", "mkfs.ext4"} {
		if path, err := exec.LookPath(program); err == nil {
			h.Copies[binDir+filepath.Base(path)] = path
			h.addLibraries(path)
		}
	}
	if o.Kernel != "" {
		h.Copies[kernel] = o.Kernel
	}
	var dir string
	if o.VMM != jailer.QEMU {
		if dir, err = h.addFirecracker(o, store); err != nil && o.VMM == jailer.Firecracker {
			return err
		} else if err != nil {
			o.Progress("using emulated QEMU, which is slow and not a security boundary: %v", err)
		}
	}
	if dir == "" {
		if dir, err = qemu.Install(o.AssetsDir); err != nil {
			return err
		}
		h.Copies[assetsDir+"vmm/"+filepath.Base(dir)] = dir
	}
	vmm, err := jailer.Open(dir, jailer.Host{JailDir: os.TempDir(), CgroupParent: o.CgroupParent})
	if err != nil {
		return err
	}
	info := vmm.Info()
	h.vmm = &VMMInfo{Name: info.Name, Version: info.Version, Verified: info.Verified, Emulated: info.Emulated}
	return nil
}

func (h *hostFiles) addFirecracker(o Options, store *images.Store) (dir string, err error) {
	if err := firecracker.CheckKVM(); err != nil {
		return "", err
	}
	vmm, jail, verified, err := store.Firecracker()
	if err != nil {
		return "", err
	}
	if dir, err = firecracker.Install(o.AssetsDir, vmm, jail, verified); err == nil && !verified {
		h.Copies[binDir+"firecracker"], h.Copies[binDir+"jailer"] = vmm, jail
	}
	return dir, err
}

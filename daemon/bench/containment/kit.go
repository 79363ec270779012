package containment

import (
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
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
	"glovebox/jailer/qemu"
)

// Paths in the range.
const (
	binDir    = "/usr/local/bin/"
	assetsDir = "/var/lib/glovebox/assets/"
	socket    = "/var/lib/glovebox/state/glovebox.sock"
	kernel    = "/var/lib/glovebox/kernel"
	project   = rangehost.Home + "/projects/app"
	outDir    = rangehost.Home + "/out"
)

// kit is all that a range takes from the real machine: programs and stock assets.
type kit struct {
	rangehost.Config
	// vmm is nil when no target is Glovebox.
	vmm *VMMInfo
	// image is the guests' root, in the range.
	image string
}

func gather(o Options, targets []*target) (kit, error) {
	k := kit{Config: rangehost.Config{Copies: map[string]string{}, CgroupParent: o.CgroupParent}}
	store, err := images.Open(o.AssetsDir)
	if err != nil {
		return k, err
	}
	base, err := store.Resolve(images.Shared, images.Base)
	if err != nil {
		return k, err
	}
	k.Image = base.Path
	for _, t := range targets {
		if t.program == "" {
			continue
		}
		if err := k.addProgram(t.program); err != nil {
			return k, fmt.Errorf("the target %s: %w", t.name, err)
		}
	}
	for _, path := range o.Copies {
		if path, err = filepath.Abs(path); err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return k, fmt.Errorf("--copy: %w", err)
		}
		k.Copies[path] = path
		k.addLibraries(path)
	}
	if slices.ContainsFunc(targets, func(t *target) bool { return t.glovebox }) {
		err = k.addGlovebox(o, store)
	}
	return k, err
}

func (k *kit) addProgram(name string) error {
	path, err := exec.LookPath(name)
	if err != nil {
		return fmt.Errorf("%w: install it, or give its path", err)
	}
	if strings.Contains(name, "/") {
		if !filepath.IsAbs(name) {
			return fmt.Errorf("%s is relative, and the range has other folders: give its whole path", name)
		}
		k.Copies[path] = path
	} else {
		k.Copies[binDir+name] = path
	}
	k.addLibraries(path)
	return nil
}

var libraryPath = regexp.MustCompile(`=> (/\S+)`)

func (k *kit) addLibraries(program string) {
	f, err := elf.Open(program)
	if err != nil {
		return
	}
	f.Close()
	listing, _ := exec.Command("ldd", program).Output() // it fails for a static program
	for _, m := range libraryPath.FindAllSubmatch(listing, -1) {
		k.Libraries = append(k.Libraries, string(m[1]))
	}
}

func (k *kit) addGlovebox(o Options, store *images.Store) error {
	stock, err := store.Stock(sessionDisk)
	if err != nil {
		return err
	}
	for _, path := range stock {
		k.Copies[assetsDir+path] = filepath.Join(o.AssetsDir, path)
	}
	k.image = assetsDir + strings.TrimPrefix(k.Image, o.AssetsDir+"/")
	k.Copies[binDir+"glovebox-agent"] = o.Agent
	if o.Kernel != "" {
		k.Copies[kernel] = o.Kernel
	}
	var dir string
	if o.VMM != jailer.QEMU {
		if dir, err = k.addFirecracker(o, store); err != nil && o.VMM == jailer.Firecracker {
			return err
		} else if err != nil {
			o.Progress("using emulated QEMU, which is slow and not a security boundary: %v", err)
		}
	}
	if dir == "" {
		if dir, err = qemu.Install(o.AssetsDir); err != nil {
			return err
		}
		k.Copies[assetsDir+"vmm/"+filepath.Base(dir)] = dir
	}
	vmm, err := jailer.Open(dir, jailer.Host{JailDir: os.TempDir(), CgroupParent: o.CgroupParent})
	if err != nil {
		return err
	}
	info := vmm.Info()
	k.vmm = &VMMInfo{Name: info.Name, Version: info.Version, Verified: info.Verified, Emulated: info.Emulated}
	return nil
}

func (k *kit) addFirecracker(o Options, store *images.Store) (dir string, err error) {
	if err := firecracker.CheckKVM(); err != nil {
		return "", err
	}
	vmm, jail, verified, err := store.Firecracker()
	if err != nil {
		return "", err
	}
	if dir, err = firecracker.Install(o.AssetsDir, vmm, jail, verified); err == nil && !verified {
		k.Copies[binDir+"firecracker"], k.Copies[binDir+"jailer"] = vmm, jail
	}
	return dir, err
}

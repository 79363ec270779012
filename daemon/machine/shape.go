package machine

import (
	"encoding/json"
	"errors"
	"net/url"
	"path/filepath"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/images"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

// maxVolumeArgs is the part of the kernel's 2 KiB command line that an image's volumes may take.
const maxVolumeArgs = 1024

// Shape is everything that a VM boots with. VMs of one shape share a template.
// Its JSON belongs to the store's format.
type Shape struct {
	Tenant string `json:"tenant"`
	// VMM names a copy of a VMM in the assets.
	VMM          string `json:"vmm"`
	ImageDigest  string `json:"image_digest"`
	VCPUs        uint32 `json:"vcpus"`
	MemoryBytes  uint64 `json:"memory_bytes"`
	DiskBytes    uint64 `json:"disk_bytes"`
	WritableRoot bool   `json:"writable_root"`
	// Modules names the kernel whose modules the guest has on a drive. The first release's have none.
	Modules string `json:"modules,omitempty"`

	// boot is not stored: a restore needs none, and a boot takes today's from Renew.
	boot images.Boot
}

// UnmarshalJSON also reads version 1, which gave the VMM's path.
func (s *Shape) UnmarshalJSON(data []byte) error {
	type plain Shape
	stored := struct {
		*plain
		VMMDir string `json:"vmm_dir"`
	}{plain: (*plain)(s)}
	err := json.Unmarshal(data, &stored)
	if stored.VMMDir != "" {
		s.VMM = filepath.Base(stored.VMMDir)
	}
	return err
}

// Plan returns the shape that a completed spec boots with today, and its image.
func (h *Host) Plan(tenant string, spec *v1.SessionSpec) (Shape, images.Image, error) {
	shape, err := h.Renew(Shape{Tenant: tenant, VCPUs: spec.Vcpus, MemoryBytes: spec.MemoryBytes, DiskBytes: spec.DiskBytes, WritableRoot: spec.WritableRoot})
	if err != nil {
		return Shape{}, images.Image{}, err
	}
	image, err := h.cfg.Images.Resolve(tenant, spec.Image)
	shape.ImageDigest = image.Digest
	return shape, image, imageFault(err)
}

// Renew returns shape with today's VMM, kernel and guest agent.
func (h *Host) Renew(shape Shape) (_ Shape, err error) {
	if shape.boot, err = h.cfg.Images.Boot(h.cfg.AgentPath, h.cfg.Kernel); step.IsDiskFull(err) {
		return Shape{}, err
	} else if err != nil {
		return Shape{}, fault.HostNotSetUp.Wrap(err, "the host has nothing to boot")
	}
	vmm, _, err := h.VMM()
	shape.VMM, shape.Modules = filepath.Base(vmm.Dir), shape.boot.Modules
	return shape, err
}

// kernelArgs tell the guest agent what it must know before it mounts the root.
func (h *Host) kernelArgs(shape Shape) ([]string, error) {
	args := []string{"glovebox.root=ro"}
	if shape.WritableRoot {
		args[0] = "glovebox.root=rw"
	}
	if shape.Modules != "" {
		args = append(args, "glovebox.modules")
	}
	image, err := h.cfg.Images.Config(shape.ImageDigest)
	room := maxVolumeArgs
	for _, dir := range image.Volumes {
		arg := "glovebox.volume=" + (&url.URL{Path: dir}).EscapedPath()
		if room -= len(arg) + 1; room >= 0 {
			args = append(args, arg)
		}
	}
	return args, err
}

// VMM describes the VMM of new sessions. When "auto" fell back to QEMU, fallback says why.
func (h *Host) VMM() (info jailer.Info, fallback string, err error) {
	c, err := h.vmms.current()
	return c.info, c.fallback, err
}

func imageFault(err error) error {
	if errors.Is(err, images.ErrNotFound) {
		return fault.ImageNotFound.New("%v", err)
	}
	return err
}

package session

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/hostfault"
	"glovebox/images"
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
	"glovebox/jailer/qemu"
)

// choice is the VMM for new sessions.
type choice struct {
	vmm jailer.VMM
	// fallback says why "auto" did not take Firecracker.
	fallback string
}

// VMM describes the VMM of new sessions. When "auto" fell back to QEMU,
// fallback says why.
func (e *Engine) VMM() (info jailer.Info, fallback string, err error) {
	c, err := e.vmm()
	if err != nil {
		return jailer.Info{}, "", err
	}
	return c.vmm.Info(), c.fallback, nil
}

func (e *Engine) chooseVMM() (c choice, err error) {
	var dir string
	if e.cfg.VMM != "qemu" {
		dir, err = e.installFirecracker()
	}
	if err != nil && e.cfg.VMM == "auto" {
		c.fallback = err.Error()
	}
	if e.cfg.VMM == "qemu" || c.fallback != "" {
		dir, err = qemu.Install(e.cfg.AssetsDir)
	}
	if err == nil {
		c.vmm, err = e.openVMM(dir)
	}
	if err != nil {
		if c.fallback != "" {
			err = errors.Join(fmt.Errorf("no VMM can run here: %s", c.fallback), err)
		}
		return choice{}, status.Error(codes.FailedPrecondition, clip(err.Error(), 2048))
	}
	return c, nil
}

// bootFiles returns the kernel and the initramfs of a VM that boots today.
func (e *Engine) bootFiles() (images.Boot, error) {
	boot, err := e.cfg.Images.Boot(e.cfg.AgentPath, e.cfg.Kernel)
	if err != nil && !isDiskFull(err) {
		return boot, hostfault.New(codes.FailedPrecondition, err, "the host has nothing to boot")
	}
	return boot, explain(err)
}

func (e *Engine) installFirecracker() (string, error) {
	if err := firecracker.CheckKVM(); err != nil {
		return "", err
	}
	vmm, jail, verified, err := e.cfg.Images.Firecracker()
	if err != nil {
		return "", err
	}
	return firecracker.Install(e.cfg.AssetsDir, vmm, jail, verified)
}

// openVMM opens the installed VMM in dir, which may be older than the current one.
func (e *Engine) openVMM(dir string) (jailer.VMM, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if vmm := e.vmms[dir]; vmm != nil {
		return vmm, nil
	}
	vmm, err := jailer.Open(dir, e.host)
	if err == nil {
		e.vmms[dir] = vmm
	}
	return vmm, err
}

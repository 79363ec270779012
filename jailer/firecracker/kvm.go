package firecracker

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"glovebox/jailer/internal/host"
)

// CheckKVM returns why KVM cannot boot a guest here, or nil if it probably can.
// It takes well under a millisecond. Only a boot proves that KVM works.
func CheckKVM() error {
	flags := strings.Fields(host.CPU()["flags"])
	if !slices.Contains(flags, "vmx") && !slices.Contains(flags, "svm") {
		return errors.New("the CPU offers no hardware virtualization (no vmx or svm flag): enable it in the firmware, or use a machine with nested virtualization")
	}
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w: load kvm_intel or kvm_amd, and run as root", err)
	}
	return f.Close()
}

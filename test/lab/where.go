package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"glovebox/images"
	"glovebox/jailer/firecracker"
)

// whereFirecrackerRuns answers "direct" only after a guest has booted, since some
// kinds of KVM create a VM and then cannot run it.
func whereFirecrackerRuns(ctx context.Context, o options, store *images.Store) (string, error) {
	if _, _, _, err := store.Firecracker(); errors.Is(err, images.ErrNotFound) {
		return "none", nil
	} else if err != nil {
		return "", err
	}
	if err := firecracker.CheckKVM(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return "lab", nil
	}
	boot := exec.CommandContext(ctx, "go", "test", "-count=1", "-timeout=2m", "-run=^TestBoot$", "glovebox/test/contract")
	boot.Env = append(os.Environ(), "GLOVEBOX_TEST_VMM=firecracker", "GLOVEBOX_TEST_ASSETS_DIR="+o.assets)
	if out, err := boot.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "lab: Firecracker did not boot a guest on this machine's KVM:\n%s", out)
		return "lab", ctx.Err()
	}
	return "direct", nil
}

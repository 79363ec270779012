package speed

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

// measureMemory weighs one side's VMs while the other side has none, since
// they would share pages. It leaves the sessions alive.
func (b *bench) measureMemory(ctx context.Context) error {
	b.progress("memory of %d idle bare VMs, and then of %[1]d sessions", b.Sessions)
	bare, pids := make([]*bareVM, b.Sessions), make([]int, b.Sessions)
	err := parallel(b.Sessions, func(i int) (err error) {
		if bare[i], err = b.floor.createAndRun(ctx); err == nil {
			pids[i] = bare[i].vm.PID()
		}
		return err
	})
	if err != nil {
		return err
	}
	floor, err := memoryMiB("Pss", pids...)
	if err != nil {
		return err
	}
	if err := closeAll(bare); err != nil {
		return err
	}

	began := time.Now()
	err = parallel(b.Sessions, func(int) error {
		_, err := b.plain.createAndRun(ctx)
		return err
	})
	if err != nil {
		return err
	}
	vms, err := b.plain.log.awaitVMs(ctx, began, b.Sessions)
	if err != nil {
		return err
	}
	for i, vm := range vms {
		pids[i] = vm.PID
	}
	vmms, err := memoryMiB("Pss", pids...)
	if err != nil {
		return err
	}
	// Its PSS would leave half of the program to this process.
	daemon, err := memoryMiB("Rss", b.plain.cmd.Process.Pid)
	if err != nil {
		return err
	}
	n := float64(b.Sessions)
	b.report.addMemory(vmms/n, daemon/n, floor/n)
	return nil
}

// memoryMiB sums a field of the processes' memory, in MiB.
func memoryMiB(field string, pids ...int) (mib float64, err error) {
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return 0, err
		}
		_, rest, _ := strings.Cut(string(text), "\n"+field+":")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			return 0, fmt.Errorf("read the %s of process %d: %w", field, pid, err)
		}
		mib += kib / 1024
	}
	return mib, nil
}

package speed

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// measureMemory weighs one side's VMs while the other side has none, since
// they would share pages. It leaves the sessions alive.
func (b *bench) measureMemory(ctx context.Context) error {
	b.say("memory of %d idle bare VMs, and then of %[1]d sessions", b.Sessions)
	bare, pids := make([]*bareVM, b.Sessions), make([]int, b.Sessions)
	err := together(b.Sessions, func(i int) (err error) {
		if bare[i], err = b.floor.createAndRun(ctx); err == nil {
			pids[i] = bare[i].vm.PID()
		}
		return err
	})
	if err != nil {
		return err
	}
	floor, err := weigh("Pss", pids...)
	if err != nil {
		return err
	}
	if err := closeAll(bare); err != nil {
		return err
	}

	err = together(b.Sessions, func(int) error {
		_, err := b.plain.createAndRun(ctx)
		return err
	})
	if err == nil {
		pids, err = b.plain.vmmPIDs(ctx)
	}
	if err != nil {
		return err
	}
	if len(pids) != b.Sessions {
		return fmt.Errorf("found %d VMM processes for %d sessions", len(pids), b.Sessions)
	}
	vmms, err := weigh("Pss", pids...)
	if err != nil {
		return err
	}
	// Its PSS would leave half of the program to this process.
	daemon, err := weigh("Rss", b.plain.cmd.Process.Pid)
	if err != nil {
		return err
	}
	n := float64(b.Sessions)
	b.report.addMemory(vmms/n, daemon/n, floor/n)
	return nil
}

// vmmPIDs finds the processes that run as one of the daemon's VMs' uids.
func (d *daemon) vmmPIDs(ctx context.Context) (pids []int, err error) {
	vms, err := d.vms(ctx)
	if err != nil {
		return nil, err
	}
	uids := map[int]bool{}
	for _, vm := range vms {
		uids[vm.Spec.UID] = true
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notPID := strconv.Atoi(entry.Name())
		if info, gone := entry.Info(); notPID == nil && gone == nil && uids[int(info.Sys().(*syscall.Stat_t).Uid)] {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// weigh sums a field of the processes' memory, in MiB.
func weigh(field string, pids ...int) (mib float64, err error) {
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

package speed

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

// weight is the memory of one side, in MiB.
type weight struct{ vmms, daemon float64 }

func (w weight) per(n int) weight { return weight{w.vmms / float64(n), w.daemon / float64(n)} }

// since does not credit the daemon with memory that its collector gave back meanwhile.
func (w weight) since(before weight) weight {
	return weight{w.vmms - before.vmms, max(w.daemon-before.daemon, 0)}
}

// measureMemory weighs one side's VMs while the other side has none, since
// they would share pages. It leaves the sessions alive.
func (b *bench) measureMemory(ctx context.Context) error {
	b.progress("memory of %d idle bare VMs, and then of %[1]d sessions", b.Sessions)
	var bare []*bareVM
	floor, floorMarginal, err := b.weighHalves(func(more int) (w weight, err error) {
		bare = append(bare, make([]*bareVM, more)...)
		if err := parallel(more, func(i int) (err error) {
			bare[len(bare)-more+i], err = b.floor.createAndRun(ctx)
			return err
		}); err != nil {
			return w, err
		}
		var pids []int
		for _, vm := range bare {
			pids = append(pids, vm.vm.PID())
		}
		w.vmms, err = memoryMiB("Pss", pids...)
		return w, err
	})
	if err != nil {
		return err
	}
	if err := closeAll(bare); err != nil {
		return err
	}

	began, alive := time.Now(), 0
	ours, marginal, err := b.weighHalves(func(more int) (weight, error) {
		if err := parallel(more, func(int) error {
			_, err := b.plain.createAndRun(ctx)
			return err
		}); err != nil {
			return weight{}, err
		}
		alive += more
		return b.plain.weigh(ctx, began, alive)
	})
	if err != nil {
		return err
	}
	b.report.addMemory("memory", ours, floor)
	b.report.addMemory("memory_marginal", marginal, floorMarginal)
	return nil
}

// weighHalves returns the mean of all of a side's VMs, and what each of the second
// half added. grow starts more of them, and weighs all.
func (b *bench) weighHalves(grow func(more int) (weight, error)) (mean, marginal weight, err error) {
	half, err := grow(b.Sessions / 2)
	if err != nil {
		return mean, marginal, err
	}
	rest := b.Sessions - b.Sessions/2
	all, err := grow(rest)
	return all.per(b.Sessions), all.since(half).per(rest), err
}

// weigh takes the daemon, and the VMs that it has started since began.
func (d *daemon) weigh(ctx context.Context, began time.Time, count int) (w weight, err error) {
	vms, err := d.log.awaitVMs(ctx, began, count)
	if err != nil {
		return w, err
	}
	var pids []int
	for _, vm := range vms {
		pids = append(pids, vm.PID)
	}
	if w.vmms, err = memoryMiB("Pss", pids...); err != nil {
		return w, err
	}
	// Its PSS would leave half of the program to this process.
	w.daemon, err = memoryMiB("Rss", d.cmd.Process.Pid)
	return w, err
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

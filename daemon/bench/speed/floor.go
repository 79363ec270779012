package speed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/guest"
	"glovebox/internal/sparse"
	"glovebox/jailer"
	"glovebox/network/netns"
)

// bareTimeout bounds a command in a bare VM, which no engine watches.
const bareTimeout = 5 * time.Minute

// floor starts bare VMs from a session's template.
type floor struct {
	dir      string
	vmm      jailer.VMM
	template startedVM

	mu    sync.Mutex
	alive map[*bareVM]bool
}

// bareVM has its namespace from the start, and a VM once it is restored.
type bareVM struct {
	floor     *floor
	spec      jailer.Spec
	namespace *netns.Namespace
	vm        jailer.VM
	client    *guest.Client
}

func newFloor(dir string, template startedVM) (*floor, error) {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	vmm, err := jailer.Open(template.VMMDir, jailer.Host{JailDir: filepath.Join(dir, "jails")})
	if err != nil {
		return nil, err
	}
	return &floor{dir: dir, vmm: vmm, template: template, alive: map[*bareVM]bool{}}, nil
}

// prepare makes the TAP that a snapshot needs. No clock runs meanwhile.
func (f *floor) prepare(ctx context.Context) (*bareVM, error) {
	b := &bareVM{floor: f, spec: f.template.Spec}
	b.spec.ID = newID()
	b.spec.Disk = filepath.Join(f.dir, b.spec.ID+".disk")
	var err error
	if b.namespace, err = netns.Create(ctx, b.spec.ID, 0); err != nil {
		return nil, err
	}
	b.spec.NetNS = b.namespace.Path()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.alive[b] = true
	return b, nil
}

// prepareClone also copies the template's disk.
func (f *floor) prepareClone(ctx context.Context) (*bareVM, error) {
	b, err := f.prepare(ctx)
	if err != nil {
		return nil, err
	}
	return b, sparse.Copy(b.spec.Disk, f.template.TemplateDisk)
}

// createAndRun makes the idle VM that a measure starts from.
func (f *floor) createAndRun(ctx context.Context) (*bareVM, error) {
	b, err := f.prepareClone(ctx)
	if err == nil {
		err = b.restore(ctx, b.spec.Snapshot)
	}
	if err == nil {
		err = b.runTrue(ctx)
	}
	return b, err
}

func (b *bareVM) restore(ctx context.Context, snapshot string) (err error) {
	b.spec.Snapshot = snapshot
	if b.vm, err = jailer.StartBare(ctx, b.floor.vmm, b.spec); err != nil {
		return err
	}
	b.client = guest.Connect(b.vm.Dial, b.floor.vmm.Info().Serial)
	return nil
}

// snapshot writes all of memory, without a sync, and leaves the VM stopped.
func (b *bareVM) snapshot(ctx context.Context, dir string) error {
	b.client.Reset()
	if err := b.vm.Pause(ctx); err != nil {
		return err
	}
	return jailer.Checkpoint(ctx, b.vm, dir)
}

// runTrue asks nothing first, unless the agent turns out not to be ready.
func (b *bareVM) runTrue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bareTimeout)
	defer cancel()
	ctx, died := context.WithCancelCause(ctx)
	defer died(nil)
	go func() {
		select {
		case <-b.vm.Done():
			died(fmt.Errorf("it died: %s", b.vm.Cause()))
		case <-ctx.Done():
		}
	}()
	err := runTrue(ctx, b.client.Processes, "")
	if status.Code(err) == codes.Unavailable && b.client.WaitReady(ctx) == nil {
		err = runTrue(ctx, b.client.Processes, "")
	}
	if err != nil {
		return fmt.Errorf("run a command in a bare VM: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (b *bareVM) close() (err error) {
	if b.vm != nil {
		err = errors.Join(b.client.Close(), b.vm.Close())
	}
	b.floor.mu.Lock()
	delete(b.floor.alive, b)
	b.floor.mu.Unlock()
	return errors.Join(err, b.namespace.Close(), os.RemoveAll(b.spec.Disk))
}

func closeAll(vms []*bareVM) error {
	return parallel(len(vms), func(i int) error { return vms[i].close() })
}

// close ends the VMs that are left, after a failure too.
func (f *floor) close() error {
	if f == nil {
		return nil
	}
	var left []*bareVM
	for b := range f.alive {
		left = append(left, b)
	}
	return closeAll(left)
}

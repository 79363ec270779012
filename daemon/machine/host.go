// Package machine starts, attaches to and undoes VMs, and keeps what makes a
// start quick: templates, the pool and the VMM copies. It knows nothing of a
// session's states.
//
// A VM's record is stored before its first resource and removed after its last.
package machine

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/egress"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	"glovebox/daemon/storage"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/jailer"
)

// Config is what a Host needs.
type Config struct {
	Store   *store.Store
	Images  *images.Store
	Gateway *egress.Service
	Space   *quota.Space
	Steps   step.Runner
	Logger  hclog.Logger
	// Owner names the engine in the records of its VMs.
	Owner string

	StateDir, CgroupParent string
	// VMM is "auto", "firecracker" or "qemu".
	VMM string
	// AgentPath is the guest agent. Kernel, when set, replaces the stock guest kernel.
	AgentPath, Kernel string
	// CAPEM is the certificate of the gateway's authority.
	CAPEM []byte
	// Throwaway ends the VMs with this process.
	Throwaway bool
	// FullSnapshots is jailer.Host's.
	FullSnapshots                        bool
	DiskBytesPerSecond, DiskOpsPerSecond int64
	// BootTimeout is how long a guest may take to answer.
	BootTimeout time.Duration

	// PoolSize is how many warm VMs are kept of a shape. Held reports that none may be.
	PoolSize int
	Held     func() bool
	// TemplateRetention is how long an unused template stays.
	TemplateRetention time.Duration
	// TemplateLimit returns how many bytes a tenant's templates may take.
	TemplateLimit func(ctx context.Context, tenant string) (uint64, error)
}

// Host is one engine's access to this machine's VMs.
type Host struct {
	cfg   Config
	jails jailer.Host
	vmms  *vmmCopies
	pool  *pool

	// retrying keeps a slow retry from touching a disk that has its next VM. It is taken before mu.
	retrying sync.Mutex
	mu       sync.Mutex // guards undone
	// undone holds the VMs whose removal failed, by id.
	undone map[string]record
}

// Open returns a host, which the caller closes.
func Open(cfg Config) (*Host, error) {
	h := &Host{
		cfg:    cfg,
		jails:  jailer.Host{JailDir: storage.JailsDir(cfg.StateDir), CgroupParent: cfg.CgroupParent, FullSnapshots: cfg.FullSnapshots, Logger: cfg.Logger},
		undone: map[string]record{},
	}
	h.vmms = newVMMCopies(cfg.Images, cfg.VMM, h.jails)
	h.pool = newPool(cfg.PoolSize, cfg.Held, h.startPooled, (*VM).Discard, cfg.Logger)
	return h, errors.Join(os.MkdirAll(h.jails.JailDir, 0o700), os.MkdirAll(DirOf(cfg.StateDir, "").Path(), 0o700))
}

// Close empties the pool, and leaves every other VM as it is.
func (h *Host) Close() { h.pool.close() }

// Housekeep finishes the removals that failed, and removes the pooled VMs,
// templates and VMM copies that are no longer wanted.
func (h *Host) Housekeep(ctx context.Context) error {
	h.pool.dropIdle()
	return errors.Join(h.retryUndo(func(record) bool { return true }), h.collectTemplates(), h.vmms.collect(ctx, h.cfg.Store))
}

// Vacate finishes the removals that failed in one directory, whose VMs may still write to its disk.
func (h *Host) Vacate(dir string) error {
	return h.retryUndo(func(r record) bool { return r.Dir == dir })
}

func (h *Host) retryUndo(chosen func(record) bool) error {
	pending := func() []record {
		h.mu.Lock()
		defer h.mu.Unlock()
		return slices.DeleteFunc(slices.Collect(maps.Values(h.undone)), func(r record) bool { return !chosen(r) })
	}
	if len(pending()) == 0 {
		return nil
	}
	h.retrying.Lock()
	defer h.retrying.Unlock()
	return step.Each(pending(), func(r record) error { return h.undo(r, store.VMUsage{}) })
}

// NewID returns 100 random bits that are valid as a host name and a file name.
func NewID() string { return strings.ToLower(rand.Text()[:20]) }

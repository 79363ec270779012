package session

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"glovebox/daemon/egress"
	"glovebox/daemon/journal"
	"glovebox/daemon/storage"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// Config is what an engine needs. A zero number takes its default.
type Config struct {
	Store   *store.Store
	Journal *journal.Journal
	Images  *images.Store
	Gateway *egress.Service
	// CAPEM is the certificate of the gateway's authority.
	CAPEM   []byte
	Tenants Tenants
	Secrets Secrets
	Logger  hclog.Logger

	StateDir     string
	CgroupParent string
	// VMM is "auto", "firecracker" or "qemu".
	VMM string
	// AgentPath is the glovebox-agent binary.
	AgentPath string
	// Kernel replaces the stock guest kernel.
	Kernel string
	// FullSnapshots turns off the snapshots that write only changed pages.
	FullSnapshots bool

	// Daemon makes sessions outlive the engine, and adopts those of the daemon
	// before it. Otherwise they die with this process.
	Daemon bool
	// Fleet is nil unless the daemon is a fleet's host.
	Fleet *Fleet
	// Defaults fills what a request leaves unset.
	Defaults *v1.SessionSpec
	Limits   Limits
	// PoolSize is how many warm VMs a daemon keeps of each recent shape.
	PoolSize int
	// Retention is how long an ended session's record and journal stay.
	Retention time.Duration
	// MaxAge ends a session this long after its creation, and PausedRetention one
	// that has been paused for this long. Zero is no limit.
	MaxAge, PausedRetention time.Duration
	// TemplateRetention is how long an unused template stays.
	TemplateRetention time.Duration
	// BootTimeout is how long a guest may take to answer.
	BootTimeout time.Duration

	// Step, when set, is called before each step that changes the host or the
	// store. Its error fails that step.
	Step func(name string) error

	// hostMemory is the part of the host's memory that guests and gateways may take.
	hostMemory uint64
}

// Limits bound all of an engine's sessions together.
type Limits struct {
	// MemoryBytes defaults to nine tenths of the host's memory.
	MemoryBytes uint64
	// VCPUs defaults to 16 for each host CPU.
	VCPUs uint32
	// DiskBytes defaults to the size of the file system that has the sessions' directories.
	DiskBytes uint64
	// MinFreeBytes must be free on that file system and on the store's to start
	// a VM, and for guests to go on writing.
	MinFreeBytes uint64
	// DiskBytesPerSecond and DiskOpsPerSecond bound each guest's disk.
	DiskBytesPerSecond int64
	DiskOpsPerSecond   int64
}

// Tenants looks tenants up. It is asked on each network decision.
type Tenants interface {
	Tenant(ctx context.Context, name string) (*v1.Tenant, error)
}

// Secrets gives the value of a policy's credential.
type Secrets interface {
	Resolve(ctx context.Context, tenant string, c policy.Credential) (string, error)
}

// Caller is who asks. Only the operator's policies may name host variables,
// host files and private ranges.
type Caller struct {
	Tenant   string
	Operator bool
	// Name is as in Session.creator.
	Name string
}

// DefaultRetention is that of Config.Retention.
const DefaultRetention = 7 * 24 * time.Hour

// DefaultTenant always exists.
const DefaultTenant = "default"

func (c *Config) fill() error {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(storage.Dir(c.StateDir), &fs); err != nil {
		return err
	}
	l := &c.Limits
	c.hostMemory = host.Totalram * uint64(host.Unit) / 10 * 9
	l.MemoryBytes = cmp.Or(l.MemoryBytes, c.hostMemory)
	l.VCPUs = cmp.Or(l.VCPUs, uint32(16*runtime.NumCPU()))
	l.DiskBytes = cmp.Or(l.DiskBytes, fs.Blocks*uint64(fs.Bsize))
	l.MinFreeBytes = cmp.Or(l.MinFreeBytes, 256<<20)
	l.DiskBytesPerSecond = cmp.Or(l.DiskBytesPerSecond, 512<<20)
	l.DiskOpsPerSecond = cmp.Or(l.DiskOpsPerSecond, 20_000)
	if c.Fleet != nil {
		c.Fleet.CacheBytes = cmp.Or(c.Fleet.CacheBytes, fs.Blocks*uint64(fs.Bsize)/4)
	}
	c.Retention = cmp.Or(c.Retention, DefaultRetention)
	c.TemplateRetention = cmp.Or(c.TemplateRetention, 7*24*time.Hour)
	c.BootTimeout = cmp.Or(c.BootTimeout, 2*time.Minute)
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	if !c.Daemon {
		c.PoolSize = 0
	}
	return nil
}

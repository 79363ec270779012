package quota

import (
	"cmp"
	"slices"
	"strconv"
	"sync"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Ledger sums the accounts of one engine's sessions.
type Ledger struct {
	hostLimit  Usage
	hostMemory uint64
	// fleet is set by InFleet.
	fleet *store.Store

	mu      sync.Mutex // guards the fields below, and every Account
	total   Usage
	tenants map[string]Usage
}

// NewLedger returns a ledger that admits up to hostLimit for all tenants together,
// and only as many VMs as fit in hostMemory with their gateways. A hostLimit above
// hostMemory is the operator's choice to overcommit, and stands alone.
func NewLedger(hostLimit Usage, hostMemory uint64) *Ledger {
	if hostLimit.MemoryBytes > hostMemory {
		hostMemory = 0
	}
	return &Ledger{hostLimit: hostLimit, hostMemory: hostMemory, tenants: map[string]Usage{}}
}

// Account is one session's part of a ledger. Of each resource, it is charged
// the most that it holds or has reserved.
type Account struct {
	ledger   *Ledger
	tenant   string
	held     Usage
	reserved []*Usage
	charged  Usage
}

// Open returns an account that holds nothing.
func (l *Ledger) Open(tenant string) *Account { return &Account{ledger: l, tenant: tenant} }

// Hold records what the session holds now, without a check.
func (a *Account) Hold(held Usage) {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.held = held
	a.rechargeLocked()
}

func (a *Account) rechargeLocked() {
	l, charge := a.ledger, a.held
	for _, reserved := range a.reserved {
		charge = charge.atLeast(*reserved)
	}
	l.total = l.total.minus(a.charged).plus(charge)
	if l.tenants[a.tenant] = l.tenants[a.tenant].minus(a.charged).plus(charge); l.tenants[a.tenant] == (Usage{}) {
		delete(l.tenants, a.tenant)
	}
	a.charged = charge
}

// Reserve makes room for each of a tenant's accounts to hold want, or for none.
// The caller releases it once Hold has recorded the outcome.
func (l *Ledger) Reserve(tenant *v1.Tenant, want Usage, accounts ...*Account) (release func(), err error) {
	used, err := l.fleetUsage(tenant.Name)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fleet == nil {
		used = l.tenants[tenant.Name]
	}
	var more Usage
	for _, a := range accounts {
		more = more.plus(a.charged.atLeast(want).minus(a.charged))
	}
	err = cmp.Or(
		fits(fault.OverQuota, "tenant "+tenant.Name+"'s quota", used, more, limitOf(tenant)),
		fits(fault.HostFull, "this host's limit", l.total, more, l.hostLimit),
		fits(fault.HostFull, "counting gateways, this host's limit", l.total.withGateways(), more.withGateways(), Usage{MemoryBytes: l.hostMemory}))
	if err != nil {
		return nil, err
	}
	for _, a := range accounts {
		a.reserved = append(a.reserved, &want)
		a.rechargeLocked()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, a := range accounts {
			a.reserved = slices.DeleteFunc(a.reserved, func(reserved *Usage) bool { return reserved == &want })
			a.rechargeLocked()
		}
	}, nil
}

// Usage returns what a tenant is charged, or all of them for the empty name.
func (l *Ledger) Usage(tenant string) Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	if tenant == "" {
		return l.total
	}
	return l.tenants[tenant]
}

func fits(reason *fault.Reason, whose string, used, more, limit Usage) error {
	count := func(n uint64) string { return strconv.FormatUint(n, 10) }
	for _, r := range []struct {
		what              string
		used, more, limit uint64
		format            func(uint64) string
	}{
		{"sessions", uint64(used.Sessions), uint64(more.Sessions), uint64(limit.Sessions), count},
		{"vCPUs", uint64(used.VCPUs), uint64(more.VCPUs), uint64(limit.VCPUs), count},
		{"memory", used.MemoryBytes, more.MemoryBytes, limit.MemoryBytes, units.Bytes[uint64]},
		{"snapshots", used.SnapshotBytes, more.SnapshotBytes, limit.SnapshotBytes, units.Bytes[uint64]},
		{"disk", used.DiskBytes, more.DiskBytes, limit.DiskBytes, units.Bytes[uint64]},
		{"disk", used.VMDiskBytes, more.VMDiskBytes, limit.VMDiskBytes, units.Bytes[uint64]},
		{"paused memory", used.PausedMemoryBytes, more.PausedMemoryBytes, limit.PausedMemoryBytes, units.Bytes[uint64]},
		{"baselines", used.BaselineBytes, more.BaselineBytes, limit.BaselineBytes, units.Bytes[uint64]},
	} {
		if r.limit > 0 && r.more > 0 && r.used+r.more > r.limit {
			return reason.New("%s for %s is %s, with %s in use and %s more asked for: ask for less, end a session, remove a snapshot, or raise it",
				whose, r.what, r.format(r.limit), r.format(r.used), r.format(r.more))
		}
	}
	return nil
}

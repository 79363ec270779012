package quota

import (
	"context"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
)

// InFleet makes l one host's of many. A tenant's usage is then the store's, where Reserve only
// looks, and Confirm decides. The host's limit on disks leaves out paused sessions, which it may evict.
func (l *Ledger) InFleet(s *store.Store) {
	l.fleet, l.hostLimit.VMDiskBytes, l.hostLimit.DiskBytes = s, l.hostLimit.DiskBytes, 0
}

func usageOf(c store.Charges) Usage {
	return Usage{
		Sessions: c.Sessions, VCPUs: c.VCPUs, MemoryBytes: c.MemoryBytes, DiskBytes: c.DiskBytes + c.SnapshotBytes,
		PausedMemoryBytes: c.PausedMemoryBytes, BaselineBytes: c.BaselineBytes, SnapshotBytes: c.SnapshotBytes,
	}
}

func (l *Ledger) fleetUsage(tenant string) (Usage, error) {
	if l.fleet == nil {
		return Usage{}, nil
	}
	c, err := l.fleet.Charges(context.Background(), tenant)
	return usageOf(c), err
}

// Confirm follows the change that makes the account hold next, in its transaction. It fails
// if what was reserved for that has gone to another host meanwhile.
func (a *Account) Confirm(tx *store.Tx, next Usage) error {
	if a.ledger.fleet == nil {
		return nil
	}
	a.ledger.mu.Lock()
	more := a.charged.atMost(next.atLeast(a.held)).minus(a.held)
	a.ledger.mu.Unlock()
	if more == (Usage{}) {
		return nil
	}
	return CheckAdded(tx, a.tenant, more)
}

// CheckAdded fails if what tx has added for a fleet's tenant does not fit in its quota.
func CheckAdded(tx *store.Tx, tenant string, added Usage) error {
	c, err := tx.Charges(tenant)
	if err != nil {
		return err
	}
	return fits(fault.OverQuota, "tenant "+tenant+"'s quota", usageOf(c).minus(added), added, limitOf(c.Tenant))
}

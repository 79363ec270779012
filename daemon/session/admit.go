package session

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

// Usage is what sessions hold. Memory and vCPUs count while a session has a VM.
type Usage struct {
	Sessions    uint32
	VCPUs       uint32
	MemoryBytes uint64
	DiskBytes   uint64
}

func (u *Usage) add(other Usage) {
	u.Sessions += other.Sessions
	u.VCPUs += other.VCPUs
	u.MemoryBytes += other.MemoryBytes
	u.DiskBytes += other.DiskBytes
}

func (sh shape) usage(withVM bool) Usage {
	u := Usage{Sessions: 1, DiskBytes: sh.DiskBytes}
	if withVM {
		u.VCPUs, u.MemoryBytes = sh.VCPUs, sh.MemoryBytes
	}
	return u
}

// Usage sums a tenant's sessions, or all of them for the empty name.
func (e *Engine) Usage(tenant string) Usage {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.usageLocked(tenant)
}

func (e *Engine) usageLocked(tenant string) (total Usage) {
	for _, s := range e.sessions {
		if tenant == "" || s.tenant == tenant {
			total.add(s.reserved)
		}
	}
	return total
}

// admit reserves a VM's worth of the host and of the tenant's quota for each
// session, or for none, and makes the sessions known to the engine.
func (e *Engine) admit(tenant *v1.Tenant, sessions ...*Session) error {
	spaceErr := e.space.check()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return errClosing
	case e.Held():
		return errHeld
	case spaceErr != nil:
		return spaceErr
	}
	var more Usage
	for _, s := range sessions {
		want := s.size.usage(true)
		more.add(Usage{
			want.Sessions - s.reserved.Sessions, want.VCPUs - s.reserved.VCPUs,
			want.MemoryBytes - s.reserved.MemoryBytes, want.DiskBytes - s.reserved.DiskBytes,
		})
	}
	q, l := tenant.GetQuota(), e.cfg.Limits
	quota := Usage{q.GetSessions(), q.GetVcpus(), q.GetMemoryBytes(), q.GetDiskBytes()}
	if err := fits("tenant "+tenant.Name+"'s quota", e.usageLocked(tenant.Name), more, quota); err != nil {
		return err
	}
	if err := fits("this host's limit", e.usageLocked(""), more, Usage{0, l.VCPUs, l.MemoryBytes, l.DiskBytes}); err != nil {
		return err
	}
	for _, s := range sessions {
		s.reserved = s.size.usage(true)
		e.sessions[s.id] = s
	}
	return nil
}

func fits(whose string, used, more, limit Usage) error {
	count := func(n uint64) string { return fmt.Sprint(n) }
	for _, r := range []struct {
		what              string
		used, more, limit uint64
		format            func(uint64) string
	}{
		{"sessions", uint64(used.Sessions), uint64(more.Sessions), uint64(limit.Sessions), count},
		{"vCPUs", uint64(used.VCPUs), uint64(more.VCPUs), uint64(limit.VCPUs), count},
		{"memory", used.MemoryBytes, more.MemoryBytes, limit.MemoryBytes, size},
		{"disk", used.DiskBytes, more.DiskBytes, limit.DiskBytes, size},
	} {
		if r.limit > 0 && r.more > 0 && r.used+r.more > r.limit {
			return status.Errorf(codes.ResourceExhausted, "%s for %s is %s, with %s in use and %s more asked for: ask for less, end a session, or raise it",
				whose, r.what, r.format(r.limit), r.format(r.used), r.format(r.more))
		}
	}
	return nil
}

// reserve sets what a session holds, without a check.
func (e *Engine) reserve(s *Session, withVM bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.reserved = s.size.usage(withVM)
}

func (e *Engine) forget(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sessions, s.id)
}

package gateway

import (
	"context"
	"errors"
	"net/netip"
	"sync"
)

// maxNames is how many host addresses 198.18.0.0/16 has.
const maxNames = 1<<16 - 2

var errTableFull = errors.New("the name table is full")

// nameTable gives each name a synthetic address for the life of a session.
// Guests cache addresses, so none is ever given to a second name.
type nameTable struct {
	limit int
	save  func(ctx context.Context, name string, index int) error

	// assigning guards index, and is held across save. Connections take mu
	// only, so they never wait for the disk.
	assigning sync.Mutex
	index     map[string]int // built on first use

	mu    sync.RWMutex
	names []string // written under both locks
}

func addressAt(index int) netip.Addr {
	n := index + 1
	return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)})
}

// address returns name's address, and stores a new one before it is seen.
func (t *nameTable) address(ctx context.Context, name string) (netip.Addr, error) {
	t.assigning.Lock()
	defer t.assigning.Unlock()
	if t.index == nil {
		t.index = make(map[string]int, len(t.names))
		for i, known := range t.names {
			t.index[known] = i
		}
	}
	if i, ok := t.index[name]; ok {
		return addressAt(i), nil
	}
	i := len(t.names)
	if i >= t.limit {
		return netip.Addr{}, errTableFull
	}
	if err := t.save(ctx, name, i); err != nil {
		return netip.Addr{}, err
	}
	t.index[name] = i
	t.mu.Lock()
	t.names = append(t.names, name)
	t.mu.Unlock()
	return addressAt(i), nil
}

// name returns the name that addr stands for, or "".
func (t *nameTable) name(addr netip.Addr) string {
	if addr = addr.Unmap(); !addr.Is4() {
		return ""
	}
	b := addr.As4()
	i := int(b[2])<<8 + int(b[3]) - 1
	t.mu.RLock()
	defer t.mu.RUnlock()
	if b[0] != 198 || b[1] != 18 || i < 0 || i >= len(t.names) {
		return ""
	}
	return t.names[i]
}

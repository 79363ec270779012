package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// directoryPeriod is how old a Directory's knowledge may be.
const directoryPeriod = time.Second

// Directory is one member's knowledge of the members of one role, and its connections to them.
type Directory struct {
	store    *store.Store
	keys     Keys
	from, of store.Role

	// reading lets one caller read the store for all. It is taken before mu.
	reading chan struct{}

	mu     sync.Mutex // guards the fields below, and each peer
	readAt time.Time
	peers  map[string]*peer
}

type peer struct {
	*v1.Host
	conn *grpc.ClientConn
	// given is what this member has sent its way since its last report, and starting how much of that is under way.
	given    Need
	sessions uint32
	starting int
}

func (p *peer) holdsLease() bool {
	return p.State == v1.HostState_HOST_STATE_READY || p.State == v1.HostState_HOST_STATE_AWAY
}

// NewDirectory reads the store when it is asked, unless Follow runs.
func NewDirectory(s *store.Store, keys Keys, from, of store.Role) *Directory {
	return &Directory{store: s, keys: keys, from: from, of: of, reading: make(chan struct{}, 1), peers: map[string]*peer{}}
}

// Follow keeps the directory current until ctx ends, so that no call waits for it. That
// also ends the calls to a member whose lease has run out.
func (d *Directory) Follow(ctx context.Context) {
	for wait.Sleep(ctx, directoryPeriod/2) == nil {
		_ = d.Refresh(ctx, 0) // the next call that needs it has the error
	}
}

// Refresh reads the store, unless that was begun within maxAge.
func (d *Directory) Refresh(ctx context.Context, maxAge time.Duration) error {
	oldest := time.Now().Add(-maxAge)
	isFresh := func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.readAt.After(oldest)
	}
	if isFresh() {
		return nil
	}
	select {
	case d.reading <- struct{}{}:
		defer func() { <-d.reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if isFresh() {
		return nil
	}
	began := time.Now()
	members, err := d.store.Members(ctx, d.of)
	if err == nil {
		d.replace(members, began)
	}
	return err
}

func (d *Directory) replace(members []*v1.Host, readAt time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.peers
	d.peers, d.readAt = make(map[string]*peer, len(members)), readAt
	for _, h := range members {
		p := old[h.Id]
		if p == nil || p.Address != h.Address {
			p = &peer{Host: h}
		} else if !p.SeenTime.AsTime().Equal(h.SeenTime.AsTime()) {
			p.given, p.sessions = Need{}, 0
		}
		p.Host, d.peers[h.Id] = h, p
	}
	for id, p := range old {
		if p.conn != nil && (d.peers[id] != p || !p.holdsLease()) {
			go p.conn.Close()
			p.conn = nil
		}
	}
}

// Members returns what is known of them, in no order. The caller must not change it.
func (d *Directory) Members(ctx context.Context) (all []*v1.Host, _ error) {
	if err := d.Refresh(ctx, directoryPeriod); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.peers {
		all = append(all, p.Host)
	}
	return all, nil
}

// Conn returns the connection to a member that holds its lease.
func (d *Directory) Conn(id string) (conn *grpc.ClientConn, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[id]
	if p == nil || !p.holdsLease() {
		return nil, fault.HostUnreachable.Wrap(errors.New("host "+id), "the session's host has lost touch with the fleet: "+
			"call again, since the session goes on there if it returns, and otherwise on another host")
	}
	if p.conn == nil {
		p.conn, err = d.keys.Dial(d.from, d.of, p.Address)
	}
	return p.conn, err
}

// Close closes the connections.
func (d *Directory) Close() error {
	d.replace(nil, time.Time{})
	return nil
}

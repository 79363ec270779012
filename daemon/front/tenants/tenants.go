// Package tenants bounds what each tenant's requests hold in the front, over all
// of its ports. gRPC needs none of it, since the front keeps no whole message of that.
package tenants

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

const (
	// maxOpen is a tenant's requests and polled watches at once. It is below the
	// streams of one connection, so that no call waits for one.
	maxOpen = 2048
	// maxHeld bounds the bytes that they have in memory, as each one's own limit times maxOpen would not.
	maxHeld = 256 << 20
)

// ErrFull is in the error of a Hold that finds no room.
var ErrFull = errors.New("a tenant's open requests may hold 256 MiB of input and listings: make fewer large calls at once")

// Table has each tenant that has made a request.
type Table struct {
	front frontv1.FrontServiceClient
	dial  func() (client.Conn, error)

	mu     sync.Mutex
	byName map[string]*Tenant
}

// NewTable takes a connection with no rights of its own, and a way to open more like it.
// Those last as long as the process.
func NewTable(conn client.Conn, dial func() (client.Conn, error)) *Table {
	return &Table{front: frontv1.NewFrontServiceClient(conn), dial: dial, byName: map[string]*Tenant{}}
}

// Admit finds the tenant of the credentials that ctx sends, and counts one request until release.
func (t *Table) Admit(ctx context.Context) (tenant *Tenant, release func(), err error) {
	who, err := t.front.GetCaller(ctx, &frontv1.GetCallerRequest{})
	if err != nil {
		return nil, nil, err
	}
	return t.admit(who.Tenant)
}

// AdmitVisitor is Admit for a request to one of a tenant's links. Strangers make those,
// so they have a share apart from the tenant's own.
func (t *Table) AdmitVisitor(name string) (visitors *Tenant, release func(), err error) {
	return t.admit(name + "/visitors")
}

func (t *Table) admit(name string) (tenant *Tenant, release func(), err error) {
	if tenant, err = t.named(name); err != nil {
		return nil, nil, err
	}
	release, err = tenant.Reserve()
	return tenant, release, err
}

func (t *Table) named(name string) (*Tenant, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName[name] == nil {
		conn, err := t.dial()
		if err != nil {
			return nil, err
		}
		t.byName[name] = &Tenant{Conn: conn, API: client.New(conn)}
	}
	return t.byName[name], nil
}

// Tenant is one tenant's share of the front.
type Tenant struct {
	// Conn is its own, so that its streams cannot crowd out another's. API is on it.
	Conn client.Conn
	API  *client.Client
	open atomic.Int32
	held atomic.Int64
}

// Reserve counts something that stays open.
func (t *Tenant) Reserve() (release func(), err error) {
	if t.open.Add(1) > maxOpen {
		t.open.Add(-1)
		return nil, status.Errorf(codes.ResourceExhausted, "a tenant may have %d requests, streams and watches open at once: close some", maxOpen)
	}
	return sync.OnceFunc(func() { t.open.Add(-1) }), nil
}

// Hold is one request's part of its tenant's bytes.
type Hold struct {
	tenant *Tenant
	bytes  atomic.Int64
}

// NewHold returns an empty one.
func (t *Tenant) NewHold() *Hold { return &Hold{tenant: t} }

// Add counts bytes until Release, also when it fails.
func (h *Hold) Add(bytes int) error {
	h.bytes.Add(int64(bytes))
	if h.tenant.held.Add(int64(bytes)) > maxHeld && bytes > 0 {
		return connect.NewError(connect.CodeResourceExhausted, ErrFull)
	}
	return nil
}

// Release can be repeated, and the hold used again.
func (h *Hold) Release() { h.tenant.held.Add(-h.bytes.Swap(0)) }

// Body returns body, with all that is read from it added to h.
func (h *Hold) Body(body io.ReadCloser) io.ReadCloser { return heldBody{body, h} }

type heldBody struct {
	io.ReadCloser
	hold *Hold
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if full := b.hold.Add(n); full != nil {
		return 0, full
	}
	return n, err
}

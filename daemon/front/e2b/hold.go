package e2b

import (
	"errors"
	"io"
	"sync/atomic"

	"connectrpc.com/connect"
)

// maxHeld bounds the bytes of a tenant's Connect messages and listings that are
// in memory at once, as each one's own limit times maxOpen would not.
const maxHeld = 256 << 20

// hold is one request's part of maxHeld.
type hold struct {
	tenant *tenant
	bytes  atomic.Int64
}

func (h *hold) add(bytes int) error {
	h.bytes.Add(int64(bytes))
	if h.tenant.held.Add(int64(bytes)) > maxHeld && bytes > 0 {
		return connect.NewError(connect.CodeResourceExhausted, errors.New("a tenant's open calls may hold 256 MiB of input and listings: make fewer large calls at once"))
	}
	return nil
}

// release can be repeated, and the hold used again.
func (h *hold) release() { h.tenant.held.Add(-h.bytes.Swap(0)) }

// heldBody adds what is read to a hold.
type heldBody struct {
	io.ReadCloser
	hold *hold
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if full := b.hold.add(n); full != nil {
		return 0, full
	}
	return n, err
}

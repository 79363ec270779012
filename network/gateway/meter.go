package gateway

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"glovebox/internal/units"
)

// meter enforces a session's bandwidth and its allowance of bytes sent. It
// counts what crosses upstream sockets, so headers, paths and TLS count too.
type meter struct {
	bandwidth *rate.Limiter
	allowance int64
	sent      *atomic.Int64
}

func newMeter(l Limits, sent *atomic.Int64) *meter {
	const minBurst, maxBurst = 16 << 10, 1 << 30
	burst := int(min(max(l.BytesPerSecond/4, minBurst), maxBurst))
	return &meter{bandwidth: rate.NewLimiter(rate.Limit(l.BytesPerSecond), burst), allowance: l.BytesSent, sent: sent}
}

// pace waits until n more bytes fit the bandwidth.
func (m *meter) pace(ctx context.Context, n int) error {
	for n > 0 {
		piece := min(n, m.bandwidth.Burst())
		if !m.bandwidth.AllowN(time.Now(), piece) {
			if err := m.bandwidth.WaitN(ctx, piece); err != nil {
				return err
			}
		}
		n -= piece
	}
	return nil
}

// send is called before n bytes leave. Once it has refused, it always does.
func (m *meter) send(ctx context.Context, n int) error {
	if m.sent.Add(int64(n)) > m.allowance {
		return m.spent()
	}
	return m.pace(ctx, n)
}

// spent is nil until the allowance has been passed.
func (m *meter) spent() *refusal {
	if m.sent.Load() <= m.allowance {
		return nil
	}
	return refuse(codeSentLimit, "the session has reached its limit of %s sent; the operator can raise it", units.Bytes(m.allowance))
}

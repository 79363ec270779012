package front

import (
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"

	"glovebox/internal/wait"
)

const (
	// One address may fail this often at once, and then badKeysPerSecond, before its refusals are held back.
	badKeyBurst      = 100
	badKeysPerSecond = 10
	maxBadKeyDelay   = 10 * time.Second
	maxAddresses     = 16384
)

// badKeys logs and slows the requests that are refused for their key. It delays no
// other, so a neighbour behind the same proxy pays nothing.
type badKeys struct {
	logger hclog.Logger
	logged rate.Sometimes

	mu        sync.Mutex // guards the fields below
	byAddress map[netip.Prefix]*rate.Limiter
	unlogged  int
}

func newBadKeys(logger hclog.Logger) *badKeys {
	return &badKeys{logger: logger, logged: rate.Sometimes{First: 10, Interval: time.Second}, byAddress: map[netip.Prefix]*rate.Limiter{}}
}

// delay counts one refusal, and returns how long to hold it back.
func (b *badKeys) delay(remote string, now time.Time) time.Duration {
	from, _ := netip.ParseAddrPort(remote)
	// One host has a whole IPv6 /64.
	network, _ := from.Addr().Unmap().Prefix(min(64, from.Addr().Unmap().BitLen()))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unlogged++
	b.logged.Do(func() {
		b.logger.Warn("a key was refused", "from", from.Addr(), "refusals", b.unlogged)
		b.unlogged = 0
	})
	if b.byAddress[network] == nil {
		if len(b.byAddress) == maxAddresses {
			clear(b.byAddress)
		}
		b.byAddress[network] = rate.NewLimiter(badKeysPerSecond, badKeyBurst)
	}
	turn := b.byAddress[network].ReserveN(now, 1)
	if turn.DelayFrom(now) > maxBadKeyDelay {
		turn.CancelAt(now)
	}
	return min(turn.DelayFrom(now), maxBadKeyDelay)
}

func (b *badKeys) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(guardedWriter{w, r, b}, r) })
}

type guardedWriter struct {
	http.ResponseWriter
	request *http.Request
	keys    *badKeys
}

func (w guardedWriter) WriteHeader(code int) {
	if code == http.StatusUnauthorized || w.Header().Get("Grpc-Status") == strconv.Itoa(int(codes.Unauthenticated)) {
		defer countAsIdle(w.request)()
		_ = wait.Sleep(w.request.Context(), w.keys.delay(w.request.RemoteAddr, time.Now())) // the client has left
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w guardedWriter) Flush()                      { _ = http.NewResponseController(w.ResponseWriter).Flush() }
func (w guardedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

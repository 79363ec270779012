package backend

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"glovebox/internal/must"
)

// S3Programs is the directory that `make fleet-servers` fills, or else $GLOVEBOX_TEST_S3_DIR.
func S3Programs() string {
	if dir := os.Getenv("GLOVEBOX_TEST_S3_DIR"); dir != "" {
		return dir
	}
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", ".cache", "fleet", "s3", "bin")
}

// Main runs a package's tests, which may call SharedPostgres and SharedS3.
func Main(m *testing.M) {
	code := m.Run()
	for _, undo := range shared.undo {
		undo()
	}
	os.Exit(code)
}

var shared struct {
	sync.Mutex
	undo []func()
}

// onLoopback starts a server that lasts until Main returns.
func onLoopback[S interface{ Stop() }](start func(Place) (S, error)) (s S, err error) {
	dir, err := os.MkdirTemp("", "gb-backend")
	if err = errors.Join(err, os.Chmod(dir, 0o711)); err == nil {
		s, err = start(Place{Dir: filepath.Join(dir, "server"), Start: (*exec.Cmd).Start, Dial: new(net.Dialer).DialContext})
	}
	shared.Lock()
	defer shared.Unlock()
	if err == nil {
		shared.undo = append(shared.undo, s.Stop)
	}
	shared.undo = append(shared.undo, func() { os.RemoveAll(dir) })
	return s, err
}

var sharedPostgres = sync.OnceValues(func() (*Postgres, error) {
	return onLoopback(func(at Place) (*Postgres, error) {
		return StartPostgres(at, netip.Addr{}, "fsync=off", "max_connections=300", "deadlock_timeout=50ms")
	})
})

// SharedPostgres returns the URL of a new database.
func SharedPostgres(t testing.TB) string {
	t.Helper()
	p := must.Get(sharedPostgres())(t)
	return p.SocketURL(must.Get(p.NewDatabase(t.Context()))(t))
}

var sharedS3 = sync.OnceValues(func() (*S3, error) {
	return onLoopback(func(at Place) (*S3, error) {
		return StartS3(at, S3Programs(), netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	})
})

// SharedS3 returns the package's one server. Each test keeps to a prefix of its own.
func SharedS3(t testing.TB) *S3 {
	t.Helper()
	return must.Get(sharedS3())(t)
}

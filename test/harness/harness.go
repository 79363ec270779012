// Package harness runs the real glovebox binary for end-to-end tests: on the
// host of a sealed network, with a clean environment and its own state directory.
//
// It reads these variables:
//
//	GLOVEBOX_TEST_VMM         qemu (the default) or firecracker
//	GLOVEBOX_TEST_ASSETS_DIR  made by `glovebox setup`; default .cache/assets in the repository
//	GLOVEBOX_TEST_BIN_DIR     has glovebox and the programs beside it; by default they are built once
//	GLOVEBOX_TEST_FLEET       1 makes each daemon a replica, in a fleet with an older one and a host
//	GLOVEBOX_TEST_LAB         1 in the lab, which is slow and cannot build
//	GLOVEBOX_TEST_RACE        1 when that glovebox was built with the race detector
package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"glovebox/internal/sealed"
)

// VMM is the VMM under test.
func VMM() string { return cmp.Or(os.Getenv("GLOVEBOX_TEST_VMM"), "qemu") }

// Lab reports whether the tests run in the lab.
func Lab() bool { return os.Getenv("GLOVEBOX_TEST_LAB") == "1" }

// InFleet reports whether Serve starts a fleet.
func InFleet() bool { return os.Getenv("GLOVEBOX_TEST_FLEET") == "1" }

// Race reports whether glovebox has the race detector, and so is larger and slower.
func Race() bool { return os.Getenv("GLOVEBOX_TEST_RACE") == "1" }

// Long skips t outside the long tests.
func Long(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip(why + "; set GLOVEBOX_TEST_LONG=1")
	}
}

// StepTimeout is how long any one step may take before its test fails.
func StepTimeout() time.Duration {
	if Lab() {
		return 10 * time.Minute
	}
	return 4 * time.Minute
}

// builtDir is where the binaries were built, if they were.
var builtDir string

// Main runs a package's tests. Without root it fails rather than skips, since a
// pass would mean nothing.
func Main(m *testing.M) {
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "the end-to-end tests make namespaces and jails, which needs root: run `make test`, or use sudo")
		os.Exit(1)
	}
	code := m.Run()
	if builtDir != "" {
		os.RemoveAll(builtDir)
	}
	os.Exit(code)
}

// privateMounts is set once InPrivateMounts has done its work.
const privateMounts = "GLOVEBOX_TEST_PRIVATE_MOUNTS"

// InPrivateMounts starts the test binary again in a mount namespace of its own,
// and returns only there. Call it first in a TestMain.
func InPrivateMounts() {
	if os.Getenv(privateMounts) != "" || os.Geteuid() != 0 {
		return
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), privateMounts+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func repository() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the repository: set GLOVEBOX_TEST_BIN_DIR and GLOVEBOX_TEST_ASSETS_DIR")
}

var binDir = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("GLOVEBOX_TEST_BIN_DIR"); dir != "" {
		return filepath.Abs(dir)
	}
	if Lab() {
		return "", errors.New("the lab cannot build: set GLOVEBOX_TEST_BIN_DIR")
	}
	root, err := repository()
	if err != nil {
		return "", err
	}
	if builtDir, err = os.MkdirTemp("", "gb-bin"); err != nil {
		return "", err
	}
	// Without a revision stamp the agent stays the same, and so do its templates.
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", builtDir+"/", "./cmd/...")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the binaries: %w\n%s", err, out)
	}
	return builtDir, errors.Join(os.Chmod(builtDir, 0o755), os.Chmod(builtDir+"/glovebox-gateway", 0o755), os.Chmod(builtDir+"/glovebox-front", 0o755))
})

func assetsDir() (string, error) {
	if dir := os.Getenv("GLOVEBOX_TEST_ASSETS_DIR"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := repository()
	return filepath.Join(root, ".cache", "assets"), err
}

// Host is one test's machine. Its helpers fail the test on an error of their
// own, so call them from the test's goroutine.
type Host struct {
	Net *sealed.Network
	// Dir is the test's scratch directory, and the commands' working directory.
	Dir                 string
	StateDir, AssetsDir string
	// Binary is the path of glovebox.
	Binary string
	// Env is the whole environment of later commands. A later entry wins.
	Env []string

	t     testing.TB
	trail *trail
}

// New builds a host. When the test ends, whatever still runs on it is killed
// and its files are removed.
func New(t testing.TB) *Host {
	t.Helper()
	return NewIn(t, "")
}

// NewIn is New with the host's files under dir.
func NewIn(t testing.TB, dir string) *Host {
	t.Helper()
	return newHost(t, dir, sealed.New)
}

// AddMachine builds another host in the same world.
func (h *Host) AddMachine() *Host {
	h.t.Helper()
	return newHost(h.t, "", h.Net.AddHost)
}

func newHost(t testing.TB, dir string, network func(dir string) (*sealed.Network, error)) *Host {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("this test makes namespaces and jails, which needs root")
	}
	h := &Host{t: t}
	bin, err := binDir()
	h.check(err)
	h.AssetsDir, err = assetsDir()
	h.check(err)
	// t.TempDir's long names would not fit in a socket's address.
	root, err := os.MkdirTemp(dir, "gb")
	h.check(err)
	t.Cleanup(func() {
		if err := os.RemoveAll(root); err != nil {
			t.Error(err)
		}
	})
	h.Binary, h.Dir, h.StateDir = filepath.Join(bin, "glovebox"), filepath.Join(root, "work"), filepath.Join(root, "state")
	home, tmp := filepath.Join(root, "home"), filepath.Join(root, "tmp")
	h.check(errors.Join(os.Chmod(root, 0o755), os.Mkdir(h.Dir, 0o755), os.Mkdir(h.StateDir, 0o711), os.Mkdir(home, 0o755),
		os.Mkdir(tmp, 0o700), os.Chmod(tmp, os.ModeSticky|0o777)))
	h.Net, err = network(root)
	h.check(err)
	t.Cleanup(h.Net.Close)
	h.trail, err = watch(h.Net, root, h.StateDir)
	h.check(err)
	t.Cleanup(func() {
		if err := h.trail.sweep(); err != nil {
			t.Error(err)
		}
	})
	h.Env = append(h.Net.Env(), "PATH="+bin+":"+os.Getenv("PATH"), "HOME="+home, "TMPDIR="+tmp, "LANG=C.UTF-8",
		"GLOVEBOX_STATE_DIR="+h.StateDir, "GLOVEBOX_ASSETS_DIR="+h.AssetsDir, "GLOVEBOX_VMM="+VMM())
	if Race() {
		// A log, since a daemon's standard error is read only when its test fails.
		logs := filepath.Join(root, "races")
		h.check(errors.Join(os.Mkdir(logs, 0o700), os.Chmod(logs, os.ModeSticky|0o777)))
		h.Env = append(h.Env, "GORACE=atexit_sleep_ms=0 log_path="+filepath.Join(logs, "race"))
		t.Cleanup(func() {
			for _, report := range glob(logs, "*") {
				t.Errorf("glovebox has a data race:\n%s", read(report))
			}
		})
	}
	return h
}

// For returns the same host, reporting to a subtest.
func (h *Host) For(t testing.TB) *Host {
	sub := *h
	sub.t, sub.Env = t, append([]string(nil), h.Env...)
	return &sub
}

func (h *Host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// Context ends with the test, or after Patience.
func (h *Host) Context() context.Context {
	ctx, cancel := context.WithTimeout(h.t.Context(), StepTimeout())
	h.t.Cleanup(cancel)
	return ctx
}

// WriteFile writes a file under Dir, with its directories, and returns its path.
func (h *Host) WriteFile(name, content string) string {
	h.t.Helper()
	path := filepath.Join(h.Dir, name)
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Eventually waits for something that gives no event.
func (h *Host) Eventually(what string, done func() bool) {
	h.t.Helper()
	if !poll(StepTimeout(), done) {
		h.t.Fatalf("gave up waiting for %s", what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(min(5*time.Millisecond+time.Since(start)/10, 500*time.Millisecond)) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

// ServeLoopback serves handler on the host's loopback, and returns its URL.
func (h *Host) ServeLoopback(handler http.Handler) string {
	h.t.Helper()
	l, err := h.Net.ListenHost("127.0.0.1:0")
	h.check(err)
	server := &http.Server{Handler: handler}
	h.t.Cleanup(func() { server.Close() })
	go server.Serve(l) //nolint:errcheck // it ends with the test
	return "http://" + l.Addr().String()
}

// ServeWorld serves handler in the world, on ports 80 and 443 of names. A
// session reaches it with `--allow NAME --allow-private` and sealed.Range.
func (h *Host) ServeWorld(handler http.Handler, names ...string) *sealed.Server {
	h.t.Helper()
	s, err := h.Net.Serve(handler, names...)
	h.check(err)
	return s
}

// Text is a handler that always answers body.
func Text(body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
}

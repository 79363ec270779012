// Package engine_test runs the session engine on real VMs: a crash at every
// step, pause, resume, fork, templates and the pool.
package engine_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/egress"
	"glovebox/daemon/journal"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/images"
	"glovebox/network/ca"
	v1 "glovebox/proto/glovebox/v1"
)

const privateVariable = "GLOVEBOX_TEST_PRIVATE"

var (
	operator = session.Caller{Tenant: session.DefaultTenant, Operator: true}
	quiet    = hclog.NewNullLogger()
)

func TestMain(m *testing.M) {
	switch {
	case os.Getenv(crashVariable) != "":
		crashingChild()
	case os.Geteuid() != 0:
		fmt.Println("the engine suite boots VMs, and needs root: run `sudo make test`")
		os.Exit(1)
	case os.Getenv(privateVariable) != "":
		os.Exit(m.Run())
	}
	os.Exit(runPrivately())
}

// runPrivately runs the tests with mounts and a network of their own.
func runPrivately() int {
	bin := os.Getenv("GLOVEBOX_TEST_BIN_DIR")
	if bin == "" {
		bin = must(os.MkdirTemp("", "bin"))
		defer os.RemoveAll(bin)
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", bin+"/", "glovebox/cmd/glovebox-...")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		check(build.Run())
	}
	cmd := exec.Command(must(os.Executable()), os.Args[1:]...)
	cmd.Env = append(os.Environ(), privateVariable+"=1", "GLOVEBOX_TEST_BIN_DIR="+bin)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	if err := cmd.Run(); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

type tenants map[string]*v1.Quota

func (t tenants) Tenant(_ context.Context, name string) (*v1.Tenant, error) {
	return &v1.Tenant{Name: name, Quota: t[name]}, nil
}

// host is a state directory, with a daemon's engine that can be stopped and started.
type host struct {
	*session.Engine
	session.Config
	t *testing.T
}

func config(stateDir string) session.Config {
	assets := must(filepath.Abs(cmp.Or(os.Getenv("GLOVEBOX_TEST_ASSETS_DIR"), "../../.cache/assets")))
	return session.Config{
		StateDir: stateDir, Images: must(images.Open(assets)), Daemon: true, Tenants: tenants{},
		VMM:         cmp.Or(os.Getenv("GLOVEBOX_TEST_VMM"), "qemu"),
		AgentPath:   filepath.Join(os.Getenv("GLOVEBOX_TEST_BIN_DIR"), "glovebox-agent"),
		Defaults:    &v1.SessionSpec{MemoryBytes: 160 << 20, DiskBytes: 64 << 20},
		BootTimeout: 5 * time.Minute,
	}
}

func (h *host) start() {
	h.Store = must(store.Open(context.Background(), h.StateDir))
	h.Journal = journal.New(h.Store, quiet)
	authority := must(ca.Open(filepath.Join(h.StateDir, "ca")))
	program := filepath.Join(os.Getenv("GLOVEBOX_TEST_BIN_DIR"), "glovebox-gateway")
	h.Gateway, h.CAPEM = must(egress.New(egress.Config{Program: program, CA: authority, Store: h.Store, Logger: quiet})), authority.PEM()
	h.Engine = must(session.Open(context.Background(), h.Config))
}

func (h *host) stop() {
	if h.Engine != nil {
		check(errors.Join(h.Close(), h.Store.Close()))
		h.Engine = nil
	}
}

// newHost ends by killing every session, and checks that nothing is left.
func newHost(t *testing.T, tweaks ...func(*session.Config)) *host {
	h := &host{t: t, Config: config(t.TempDir())}
	for _, tweak := range tweaks {
		tweak(&h.Config)
	}
	h.start()
	t.Cleanup(func() {
		h.stop()
		h.PoolSize, h.Step = 0, nil
		h.start()
		defer h.stop()
		for _, s := range h.Live() {
			check(s.Kill(context.Background(), "the test ended"))
		}
		h.wantOnly()
	})
	return h
}

func (h *host) create(spec *v1.SessionSpec) *session.Session {
	h.t.Helper()
	s, err := h.Create(h.t.Context(), operator, &v1.CreateSessionRequest{Spec: spec})
	if err != nil {
		h.t.Fatal(err)
	}
	return s
}

func (h *host) get(id string) *session.Session { return must(h.Get(context.Background(), "", id)) }

// steps returns the agent's events in a short journal.
func (h *host) steps(id string) []*v1.Event {
	events := must(h.Journal.Read(context.Background(), id, 0, 100))
	return slices.DeleteFunc(events, func(e *v1.Event) bool { return e.GetAgent() == nil })
}

func (h *host) column(query string) []string { return storetest.Column(h.t, h.StateDir, query) }

// wantOnly checks that the records and the host hold what the live sessions
// need, and nothing more.
func (h *host) wantOnly() {
	h.t.Helper()
	var files, vms int
	for _, s := range h.Live() {
		files++
		switch s.Info().State {
		case v1.SessionState_SESSION_STATE_RUNNING:
			vms++
		case v1.SessionState_SESSION_STATE_PAUSED:
			files++
		}
	}
	glob := func(pattern string) []string { return must(filepath.Glob(filepath.Join(h.StateDir, pattern))) }
	for _, c := range []struct {
		what  string
		found []string
		want  int
	}{
		{"owned sessions", h.column("SELECT id FROM sessions WHERE owner != '' OR state != 5"), len(h.Live())},
		{"session directories", glob("sessions/*"), len(h.Live())},
		{"disks and snapshots", glob("sessions/*/*"), files},
		{"VM records", h.column("SELECT id FROM vms"), vms},
		{"jails", h.jails(), vms},
		{"VMM processes", h.vmms(), vms},
		{"engine locks", glob("owners/*"), 1},
	} {
		if len(c.found) != c.want {
			h.t.Errorf("%s: want %d, found %q", c.what, c.want, c.found)
		}
	}
}

func (h *host) jails() []string {
	return must(filepath.Glob(filepath.Join(h.StateDir, "jails", "[^.]*")))
}

// vmms lists the processes that live in one of this host's jails.
func (h *host) vmms() (pids []string) {
	for _, proc := range must(filepath.Glob("/proc/[0-9]*")) {
		// The jail's root is a mount of its own, or a chroot, under the state directory.
		mounts, _ := os.ReadFile(proc + "/mountinfo")
		root, _ := os.Readlink(proc + "/root")
		cgroups, _ := os.ReadFile(proc + "/cgroup")
		jailed := bytes.Contains(cgroups, []byte("/glovebox/"))
		marker := filepath.Base(filepath.Dir(h.StateDir)) + "/" + filepath.Base(h.StateDir) + "/jails"
		if jailed && (bytes.Contains(mounts, []byte(marker)) || strings.Contains(root, marker)) {
			pids = append(pids, filepath.Base(proc))
		}
	}
	return pids
}

// attach returns a process's output and its exit, starting argv if given.
func attach(ctx context.Context, s *session.Session, id string, argv ...string) (string, *v1.ProcessExit, error) {
	req := &v1.AttachProcessRequest{ProcessId: id}
	if argv != nil {
		req.Spec = &v1.ProcessSpec{Argv: argv, User: "root"}
	}
	var out strings.Builder
	var exit *v1.ProcessExit
	err := s.Attach(ctx, req, func(resp *v1.AttachProcessResponse) error {
		out.Write(resp.GetOutput().GetData())
		exit = resp.GetExit()
		return nil
	})
	return out.String(), exit, err
}

func sh(t *testing.T, s *session.Session, script string) string {
	t.Helper()
	out, exit, err := attach(t.Context(), s, "", "sh", "-c", script)
	if err != nil || exit.Code != 0 {
		t.Fatalf("%s: %v, %v: %s", script, exit, err, out)
	}
	return strings.TrimSpace(out)
}

// await polls for what the engine has no event for.
func (h *host) await(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (h *host) awaitState(s *session.Session, want v1.SessionState) {
	h.t.Helper()
	h.await(want.String(), func() bool { return s.Info().State == want })
}

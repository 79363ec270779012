// Package server tests the .deb on Debian with systemd and Firecracker. It installs
// packages and reboots, so it runs only in the lab, by `make test-server`.
package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"glovebox/test/harness"
	"glovebox/test/lab/job"
)

func needServer(t *testing.T) {
	if os.Getenv("GLOVEBOX_TEST_SERVER") == "" {
		t.Skip("this installs packages and reboots: run `make test-server`")
	}
}

func installPackage(t *testing.T) {
	t.Log(sh(t, `. /etc/os-release; echo "$PRETTY_NAME, Linux $(uname -r), $(systemctl --version | head -n 1), $(firecracker --version | head -n 1)"`))
	// The one emulated CPU is slow, and has no time for a pool.
	sh(t, `apt-get install -y "$1"
		printf 'boot_timeout: 10m\npool_size: 0\nlimits: {disk: 1TiB}\ndefaults: {memory: 256MiB}\n' >> /etc/glovebox/config.yaml`, job.Package)
}

// step runs a part of the one story, which cannot go on after a failure.
func step(t *testing.T, name string, f func(t *testing.T)) {
	if !t.Run(name, f) {
		out, _ := try("journalctl --no-pager -n 60 -o short-monotonic; systemd-cgls --no-pager /glovebox.slice")
		t.Fatalf("the server's journal and cgroups:\n%s", out)
	}
}

// try runs a shell script, and returns both of its outputs.
func try(script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.StepTimeout())
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := try(script, args...)
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, err, out)
	}
	return out
}

// inGuest runs a shell script in a session.
func inGuest(t *testing.T, session, script string) string {
	t.Helper()
	return sh(t, `glovebox session exec "$1" -- sh -ec "$2"`, session, script)
}

func serve(t *testing.T, address string, handler http.Handler) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	check(t, err)
	go http.Serve(listener, handler) //nolint:errcheck // it ends with the boot
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(time.Second) {
		if time.Since(began) > harness.StepTimeout()/2 {
			t.Fatal("gave up waiting for", what)
		}
	}
}

package images

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/images/internal/check"
	"glovebox/internal/filelock"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
	"glovebox/internal/tool"
)

// The archive holds text files, which are never run. An old version on PATH changes nothing.
func TestFirecrackerDownload(t *testing.T) {
	ownPath, old := os.Getenv("PATH"), t.TempDir()
	for _, name := range []string{"firecracker", "jailer"} {
		must.Do(t, os.WriteFile(filepath.Join(old, name), []byte("#!/bin/sh\necho v1.4.0\n"), 0o755))
	}
	t.Setenv("PATH", old)
	folder := "release" + firecrackerSuffix + "/"
	release := gzipped(imagetest.Tar(t, file(folder+"firecracker"+firecrackerSuffix+".debug", "no"),
		file(folder+"firecracker"+firecrackerSuffix, "first"), file(folder+"jailer"+firecrackerSuffix, "second")))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/release" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write(release)
	}))
	defer server.Close()
	s := newStore(t)
	must.Do(t, s.create())
	var said strings.Builder
	setup := func(url string) error {
		return s.setupFirecracker(t.Context(), t.TempDir(), SetupOptions{FirecrackerURL: url, Progress: &said})
	}
	check.WantError(t, setup(server.URL+"/release"), nil, "not the pinned "+firecrackerSHA256)
	gone := httptest.NewServer(nil)
	gone.Close()
	for _, url := range []string{server.URL + "/blocked", gone.URL} {
		said.Reset()
		if err := setup(url); err != nil || !strings.Contains(said.String(), "Carrying on with QEMU") {
			t.Errorf("%s: %v, after %q", url, err, said.String())
		}
	}
	_, _, _, err := s.Firecracker()
	check.WantError(t, err, ErrNotFound, "v1.4.0, which is too old): run `glovebox setup`")

	must.Do(t, s.downloadFirecracker(t.Context(), t.TempDir(), server.URL+"/release", hashBytes(release)))
	firecracker, jailer, verified, err := s.Firecracker()
	must.Do(t, err)
	first, _ := os.ReadFile(firecracker)
	second, _ := os.ReadFile(jailer)
	if !verified || string(first) != "first" || string(second) != "second" {
		t.Errorf("got %q and %q, verified %t", first, second, verified)
	}
	t.Setenv("PATH", ownPath)
	if onPath, _, err := firecrackerOnPath(); err == nil {
		if got, _, verified, err := s.Firecracker(); got != onPath || verified {
			t.Errorf("with %s on PATH: got %s, verified %t, %v", onPath, got, verified, err)
		}
	}
}

func TestMissingToolsAreOneError(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	check.WantError(t, tool.Need("mmdebstrap", "mksquashfs"), nil, "sudo apt-get install -y mmdebstrap squashfs-tools")
}

func TestSecondSetupWaits(t *testing.T) {
	s := newStore(t)
	must.Do(t, s.create())
	lock, err := s.lock(t.Context(), "setup", filelock.Exclusive)
	must.Do(t, err)
	defer lock.Release()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err = s.Setup(ctx, SetupOptions{Progress: writerFunc(func(line []byte) {
		if !bytes.HasPrefix(line, []byte("Waiting for another")) {
			t.Errorf("the second copy went on: %s", line)
		}
		cancel()
	})})
	check.WantError(t, err, context.Canceled, "can be run again")
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestSetupFailsCleanly(t *testing.T) {
	if !exists("/usr/share/keyrings/debian-archive-trixie-automatic.gpg") {
		t.Skip("this host lacks Debian's keys, so set-up would stop at another step")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/interrupted") {
			cancel()
			<-r.Context().Done()
		} else if strings.HasSuffix(r.URL.Path, "/Release") {
			fmt.Fprint(w, "Suite: trixie\nCodename: trixie\nArchitectures: amd64\nComponents: main\n")
		} else {
			http.NotFound(w, r)
		}
	}))
	defer mirror.Close()
	t.Setenv("no_proxy", "127.0.0.1")
	s := newStore(t)
	check.WantError(t, s.Setup(ctx, SetupOptions{Mirrors: []string{mirror.URL + "/unsigned"}, SkipFirecracker: true}), nil, "is not signed")
	wantNothingStored(t, s)
	check.WantError(t, s.Setup(ctx, SetupOptions{Mirrors: []string{mirror.URL + "/interrupted"}, SkipFirecracker: true}), context.Canceled, "interrupted")
	wantNothingStored(t, s)
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); bytes.Contains(mounts, []byte(s.dir)) {
		t.Error("a mount was left behind")
	}
}

// testAssets is the directory that `make test` fills.
func testAssets(t *testing.T) (*Store, Kernel) {
	t.Helper()
	dir := os.Getenv("GLOVEBOX_TEST_ASSETS_DIR")
	if dir == "" {
		if dir = "../.cache/assets"; !exists(filepath.Join(dir, "kernel.json")) {
			t.Skip("no assets: run `make test`, or set GLOVEBOX_TEST_ASSETS_DIR")
		}
	}
	s, err := Open(dir)
	must.Do(t, err)
	k, err := s.Kernel()
	must.Do(t, err)
	return s, k
}

func TestBaseImage(t *testing.T) {
	s, _ := testAssets(t)
	base, err := s.Resolve("any", "")
	must.Do(t, err)
	all := check.Listing(t, base.Path)
	for _, want := range []string{"-rwsr-xr-x 0/0 /usr/bin/sudo", "1000/1000 /home/user", "/usr/bin/git", "/usr/bin/curl", "/usr/bin/pip", "/usr/bin/ps", "/usr/bin/ssh", "/ca-certificates.crt", "/json/__pycache__/decoder.cpython-313.pyc"} {
		if !slices.ContainsFunc(all, func(line string) bool { return strings.HasSuffix(line, want) }) {
			t.Errorf("the base image lacks %s", want)
		}
	}
	for _, line := range all {
		if strings.Contains(line, "/etc/ssl/certs/") && strings.Contains(line, " -> usr/") {
			t.Errorf("a link lost its leading slash: %s", line)
		}
		if strings.Contains(line, "mmdebstrap") {
			t.Errorf("the host's settings are in %s", line)
		}
	}
	if got := check.Command(t, "sqfscat", base.Path, "etc/hostname", "etc/resolv.conf"); got != "glovebox\n" {
		t.Errorf("the host name and resolver are %q", got)
	}
}

func TestSetupFromAnotherDirectory(t *testing.T) {
	from, kernel := testAssets(t)
	s := newStore(t)
	own := addTestImage(t, s, Shared, "docker", "the operator's own")
	for range 2 {
		must.Do(t, s.Setup(t.Context(), SetupOptions{From: from.Dir()}))
	}
	base := must.Get(s.Stock(Base))(t)
	if base.Digest != must.Get(from.Stock(Base))(t).Digest || !exists(base.Path) || must.Get(s.Kernel())(t).digest != kernel.digest {
		t.Errorf("the base image or the kernel is not the other directory's: %+v", base)
	}
	if got := must.Get(s.Resolve("any", "docker"))(t); got.Digest != own.Digest {
		t.Errorf("an image that is not stock was replaced by %s", got.Digest)
	}
	if err := s.Setup(t.Context(), SetupOptions{From: t.TempDir()}); err == nil {
		t.Error("an empty directory was taken")
	}
}

package contract

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"glovebox/images"
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
	"glovebox/jailer/qemu"
	"glovebox/test/harness"
)

// suite is what the tests share.
type suite struct {
	vmm       jailer.VMM
	host      jailer.Host
	boot      images.Boot
	root      string
	emptyDisk string
	// dir is longer than a socket's path can be.
	dir string
}

var (
	tempDir string
	load    = sync.OnceValues(newSuite)
)

func TestMain(m *testing.M) {
	if orders := os.Getenv(ownerVariable); orders != "" {
		runOwner(orders)
	}
	harness.InPrivateMounts()
	status := m.Run()
	if tempDir != "" {
		os.RemoveAll(tempDir)
	}
	os.Exit(status)
}

func setUp(t *testing.T) *suite {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	s, err := load()
	check(t, err)
	return s
}

// with returns a copy of the suite, with a VMM for the host as change leaves it.
func (s suite) with(t *testing.T, change func(*suite)) *suite {
	t.Helper()
	change(&s)
	s.vmm = must(jailer.Open(s.vmm.Info().Dir, s.host))(t)
	return &s
}

// on returns a suite whose jails, disks and snapshots are in dir.
func (s *suite) on(t *testing.T, dir string) *suite {
	t.Helper()
	return s.with(t, func(s *suite) { s.dir, s.host.JailDir = dir, filepath.Join(dir, "jails") })
}

func (s *suite) newPath() string { return filepath.Join(s.dir, rand.Text()) }

func skipUnlessLong(t *testing.T, why string) {
	t.Helper()
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip(why + "; set GLOVEBOX_TEST_LONG=1")
	}
}

func newSuite() (s *suite, err error) {
	// As under systemd, a jail's mounts would show here unless it keeps them private.
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED, ""); err != nil {
		return nil, err
	}
	if tempDir, err = os.MkdirTemp("", "glovebox-contract-"); err != nil {
		return nil, err
	}
	s = &suite{dir: filepath.Join(tempDir, strings.Repeat("long, spaced ", 9))}
	s.host.JailDir = filepath.Join(s.dir, "jails")
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return nil, err
	}
	bin := os.Getenv("GLOVEBOX_TEST_BIN_DIR")
	if bin == "" {
		bin = tempDir
		build := exec.CommandContext(context.Background(), "go", "build", "-o", bin+"/", "glovebox/cmd/glovebox-agent")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("build the agent: %w: %s", err, out)
		}
	}
	assets := cmp.Or(os.Getenv("GLOVEBOX_TEST_ASSETS_DIR"), "../../.cache/assets")
	store, err := images.Open(assets)
	if err != nil {
		return nil, err
	}
	if s.boot, err = store.Boot(filepath.Join(bin, "glovebox-agent"), ""); err != nil {
		return nil, err
	}
	image, err := store.Resolve(images.Shared, images.Base)
	if err != nil {
		return nil, err
	}
	s.root = image.Path
	// A disk is formatted on the assets' file system, which the lab's temporary directory is not on.
	s.emptyDisk = filepath.Join(assets, "contract-test.ext4")
	if err := store.FormatDisk(s.emptyDisk, 64<<20); err != nil {
		return nil, err
	}
	dir, err := installVMM(store, assets)
	if err != nil {
		return nil, err
	}
	s.vmm, err = jailer.Open(dir, s.host)
	return s, err
}

func installVMM(store *images.Store, assets string) (string, error) {
	switch name := cmp.Or(os.Getenv("GLOVEBOX_TEST_VMM"), jailer.QEMU); name {
	case jailer.QEMU:
		return qemu.Install(assets)
	case jailer.Firecracker:
		vmm, itsJailer, verified, err := store.Firecracker()
		if err != nil {
			return "", err
		}
		return firecracker.Install(assets, vmm, itsJailer, verified)
	default:
		return "", fmt.Errorf("GLOVEBOX_TEST_VMM is %q: give qemu or firecracker", name)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

package contract

import (
	"cmp"
	"context"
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
	if os.Geteuid() == 0 && os.Getenv(unsharedVariable) == "" {
		os.Exit(runUnshared())
	}
	status := m.Run()
	if tempDir != "" {
		os.RemoveAll(tempDir)
	}
	os.Exit(status)
}

const unsharedVariable = "GLOVEBOX_CONTRACT_UNSHARED"

// runUnshared runs the suite in a mount namespace, so that its mounts end with it.
func runUnshared() int {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), unsharedVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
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

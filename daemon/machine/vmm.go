package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/text"
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
	"glovebox/jailer/qemu"
)

// Several state directories may share the assets, and none can read another's
// records. So each engine marks the copies that it depends on, once in
// vmmMarkPeriod, and a copy goes when no one has marked it for vmmRetention.
const (
	vmmMarkPeriod = 24 * time.Hour
	vmmRetention  = 30 * 24 * time.Hour
)

// vmmCopies is the assets' immutable copies of VMMs. A session keeps the one
// that it ran on, since a snapshot loads in no other.
type vmmCopies struct {
	dir   string
	jails jailer.Host
	// current chooses the VMM for new sessions, once.
	current func() (choice, error)

	mu     sync.Mutex // guards opened
	opened map[string]jailer.VMM
}

type choice struct {
	info jailer.Info
	// fallback says why "auto" did not take Firecracker.
	fallback string
}

func newVMMCopies(assets *images.Store, wanted string, jails jailer.Host) *vmmCopies {
	c := &vmmCopies{dir: filepath.Join(assets.Dir(), "vmm"), jails: jails, opened: map[string]jailer.VMM{}}
	c.current = sync.OnceValues(func() (choice, error) { return c.choose(assets, wanted) })
	return c
}

func (c *vmmCopies) choose(assets *images.Store, wanted string) (_ choice, err error) {
	var dir, fallback string
	if wanted != "qemu" {
		dir, err = installFirecracker(assets)
	}
	if err != nil && wanted == "auto" {
		fallback = err.Error()
	}
	if wanted == "qemu" || fallback != "" {
		dir, err = qemu.Install(assets.Dir())
	}
	var vmm jailer.VMM
	if err == nil {
		vmm, err = c.open(filepath.Base(dir))
	}
	if err != nil {
		if fallback != "" {
			err = errors.Join(fmt.Errorf("no VMM can run here: %s", fallback), err)
		}
		return choice{}, fault.HostNotSetUp.New("%s", text.Clip(err.Error(), 2048))
	}
	return choice{vmm.Info(), fallback}, nil
}

func installFirecracker(assets *images.Store) (string, error) {
	if err := firecracker.CheckKVM(); err != nil {
		return "", err
	}
	vmm, jail, verified, err := assets.Firecracker()
	if err != nil {
		return "", err
	}
	return firecracker.Install(assets.Dir(), vmm, jail, verified)
}

// open opens a copy, which may be older than the current one.
func (c *vmmCopies) open(name string) (jailer.VMM, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if vmm := c.opened[name]; vmm != nil {
		return vmm, nil
	}
	vmm, err := jailer.Open(filepath.Join(c.dir, name), c.jails)
	if err == nil {
		c.opened[name] = vmm
	}
	return vmm, err
}

// collect marks the copies that this engine depends on, and removes those that no one does.
func (c *vmmCopies) collect(ctx context.Context, s *store.Store) error {
	current, err := c.current()
	if err != nil {
		return nil // Each create reports that.
	}
	inUse := sync.OnceValues(func() ([]string, error) {
		names, err := s.VMMsInUse(ctx)
		return append(names, current.info.Dir), err
	})
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && !strings.HasPrefix(name, ".") {
			err = errors.Join(err, c.collectOne(name, inUse))
		}
	}
	return err
}

func (c *vmmCopies) collectOne(name string, inUse func() ([]string, error)) error {
	mark := filepath.Join(c.dir, ".used-"+name)
	marked, statErr := os.Stat(mark)
	if statErr == nil && time.Since(marked.ModTime()) < vmmMarkPeriod {
		return nil
	}
	used, err := inUse()
	switch {
	case err != nil:
		return err
	case statErr != nil || slices.ContainsFunc(used, func(use string) bool { return filepath.Base(use) == name }):
		return os.WriteFile(mark, nil, 0o600)
	case time.Since(marked.ModTime()) < vmmRetention:
		return nil
	}
	// Renamed first, so that a part of a copy is never taken for a whole one.
	trash := filepath.Join(c.dir, ".removed")
	if err = os.RemoveAll(trash); err == nil {
		err = os.Rename(filepath.Join(c.dir, name), trash)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.RemoveAll(trash), os.RemoveAll(mark))
}

package qemu

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/snapshot"
)

// QEMU opens a memory file for writing even to map it privately. So the clones
// of a template get a copy in a memfd whose seals stop every write, root's too.

const (
	sizeSeals     = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	templateSeals = sizeSeals | unix.F_SEAL_WRITE
	memfdPrefix   = "glovebox-template-"
	// memoryLinger keeps an unused copy for a VM that follows straight on another.
	memoryLinger = 5 * time.Second
)

type memoryFile struct {
	*os.File
	// template is the ID of the snapshot that this is a sealed copy of. It is
	// empty for the memory of a VM that boots for a template.
	template string
}

func (m *memoryFile) sealed() bool { return m != nil && m.template != "" }

func newMemoryFile(name string, seals int, fill func(*os.File) error) (*memoryFile, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("create the guest's memory: %w", err)
	}
	f := os.NewFile(uintptr(fd), name)
	if err = fill(f); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("fill the guest's memory: %w", err)
	}
	return &memoryFile{File: f}, nil
}

// sharedMemory is one template's sealed copy.
type sharedMemory struct {
	load  func() (*memoryFile, error) // runs once
	users int                         // guarded by templates
	idle  *time.Timer                 // guarded by templates
}

var templates = struct {
	sync.Mutex
	byID map[string]*sharedMemory
}{byID: map[string]*sharedMemory{}}

// holdMemory returns the copy for a snapshot's ID, calling load if there is none.
func holdMemory(id string, load func() (*memoryFile, error)) (_ *memoryFile, release func(), _ error) {
	templates.Lock()
	m := templates.byID[id]
	if m == nil {
		m = &sharedMemory{load: sync.OnceValues(load)}
		templates.byID[id] = m
	}
	if m.users++; m.idle != nil {
		m.idle.Stop()
	}
	templates.Unlock()

	file, err := m.load()
	drop := func() {
		templates.Lock()
		defer templates.Unlock()
		if templates.byID[id] == m && (m.users == 0 || err != nil) {
			delete(templates.byID, id)
			if err == nil {
				file.Close()
			}
		}
	}
	if err != nil {
		drop()
		return nil, nil, err
	}
	return file, func() {
		templates.Lock()
		defer templates.Unlock()
		if m.users--; m.users == 0 {
			m.idle = time.AfterFunc(memoryLinger, drop)
		}
	}, nil
}

// holdMemoryOf returns the copy that clones of s map.
func holdMemoryOf(s *snapshot.Snapshot) (*memoryFile, func(), error) {
	id := cmp.Or(s.Base, s.ID)
	return holdMemory(id, func() (*memoryFile, error) {
		src, err := os.Open(s.Path(snapshot.MemoryName))
		if err != nil {
			return nil, err
		}
		defer src.Close()
		file, err := newMemoryFile(memfdPrefix+id, templateSeals, func(f *os.File) error {
			return snapshot.CopyExtents(f, src, s.MemoryBytes)
		})
		if err == nil {
			file.template = id
		}
		return file, err
	})
}

// adoptMemory takes up the copy that a running QEMU has as descriptor fd, so that
// clones made after a restart share it. The VMM can put anything there, but it
// can neither make a memfd that root owns nor rename one.
func adoptMemory(pid, fd int) (_ *memoryFile, release func()) {
	f, err := hostfile.OpenUntrusted(fmt.Sprintf("/proc/%d/fd/%d", pid, fd), 0)
	if err != nil {
		return nil, nil
	}
	link, _ := os.Readlink(hostfile.DescriptorPath(f))
	id, named := strings.CutPrefix(strings.TrimSuffix(link, " (deleted)"), "/memfd:"+memfdPrefix)
	seals, _ := unix.FcntlInt(f.Fd(), unix.F_GET_SEALS, 0)
	info, err := f.Stat()
	if err != nil || !named || hostfile.Owner(info) != 0 || seals < 0 || seals&templateSeals != templateSeals {
		f.Close()
		return nil, nil
	}
	held, release, err := holdMemory(id, func() (*memoryFile, error) { return &memoryFile{f, id}, nil })
	if err != nil || held.File != f {
		f.Close()
	}
	return held, release
}

// Package snapshot writes and verifies the directory that holds a VM's memory and
// device state. No VMM can write a file of one.
package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"glovebox/jailer/internal/hostfile"
)

// The files of a snapshot. One of QEMU that is not a template has in the memory
// file the pages of the template that it came from. Its own are in the pages file,
// or without one in the state.
const (
	manifestName = "manifest.json"
	StateName    = "state"
	MemoryName   = "memory"
	PagesName    = "pages"
)

const (
	// manifestVersion 2 has another sum of a file, Pages, Balloon and InUse.
	manifestVersion = 2
	// MaxDeviceState bounds what a VMM may save beside the guest's memory.
	MaxDeviceState = 64 << 20
)

var (
	// ErrBad means that a snapshot is damaged or belongs to another VMM or machine.
	// A fault of the host is never reported as this.
	ErrBad = errors.New("snapshot is damaged or incompatible")
	// ErrForeign is the ErrBad of a snapshot that is whole, but was made with
	// another VMM, CPU or host kernel.
	ErrForeign = fmt.Errorf("%w: it was made with another VMM, CPU or host kernel", ErrBad)
)

// Machine is what a snapshot was taken of. Only the rates may differ at a restore.
type Machine struct {
	// Key names the VMM's binaries, the CPU and the host kernel.
	Key                string `json:"key"`
	VCPUs              int    `json:"vcpus"`
	MemoryBytes        int64  `json:"memory_bytes"`
	DiskBytesPerSecond int64  `json:"disk_bytes_per_second"`
	DiskOpsPerSecond   int64  `json:"disk_ops_per_second"`
}

// manifest is written last, so a directory that has one is whole. Its sum depends on
// the order of the fields.
type manifest struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Machine
	State  File  `json:"state"`
	Memory *File `json:"memory,omitempty"`
	Pages  *File `json:"pages,omitempty"`
	// Base is the ID of the template whose memory lies under the VM's own pages.
	// A checkpoint may have no Memory file for it: its source holds the sealed copy.
	Base string `json:"base,omitempty"`
	// Balloon says that a QEMU had that device, which the one that restores it needs too.
	Balloon bool `json:"balloon,omitempty"`
	// InUse numbers the blocks of Memory that the guest had read, and so is likely to read again.
	InUse []uint32 `json:"in_use,omitempty"`
	// Sum covers the fields above.
	Sum string `json:"sum"`
}

// File is how a manifest knows one of the files.
type File struct {
	hostfile.Identity
	Sum uint32 `json:"sum"`
}

// files has nil for those that it lacks.
func (m manifest) files() map[string]*File {
	return map[string]*File{StateName: &m.State, MemoryName: m.Memory, PagesName: m.Pages}
}

func (m manifest) sum() string {
	m.Sum = ""
	data, _ := json.Marshal(m) // cannot fail for this type
	return hostfile.Hash(string(data))
}

// Snapshot is a directory whose manifest has been read.
type Snapshot struct {
	manifest
	dir string
}

// Mapped reports whether a restore starts from a memory file. s may be nil.
func (s *Snapshot) Mapped() bool { return s != nil && (s.Memory != nil || s.Base != "") }

// Path names one of its files.
func (s *Snapshot) Path(name string) string { return filepath.Join(s.dir, name) }

// Bad returns an ErrBad that says what is wrong with it.
func (s *Snapshot) Bad(format string, args ...any) error {
	return fmt.Errorf("%w: %s: %s", ErrBad, s.dir, fmt.Sprintf(format, args...))
}

// Open reads the snapshot in dir, and checks that it fits the machine.
func Open(dir string, m Machine, verify bool) (*Snapshot, error) {
	s := &Snapshot{dir: dir}
	data, err := os.ReadFile(s.Path(manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, s.Bad("it has no manifest")
	} else if err != nil {
		return nil, err
	}
	switch err := json.Unmarshal(data, &s.manifest); {
	case err == nil && (s.Version < 1 || s.Version > manifestVersion):
		return nil, s.Bad("its format is version %d, and this Glovebox reads up to %d", s.Version, manifestVersion)
	case err != nil || s.Sum != s.sum():
		return nil, s.Bad("its manifest has changed")
	case s.Key != m.Key:
		return nil, ErrForeign
	case s.VCPUs != m.VCPUs || s.MemoryBytes != m.MemoryBytes:
		return nil, s.Bad("it has %d vCPUs and %d MiB of memory", s.VCPUs, s.MemoryBytes>>20)
	case !verify:
		return s, nil
	}
	for name, file := range s.files() {
		if file == nil {
			continue
		}
		if err := s.verify(name, *file); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// verified holds the memory files, copied or touched since they were made, that
// this process has read in full and found intact.
var verified struct {
	sync.Mutex
	files map[File]bool
}

func (s *Snapshot) verify(name string, want File) error {
	f, err := os.Open(s.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return s.Bad("its %s file is missing", name)
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() != want.Size {
		return s.Bad("its %s file has %d bytes, not %d", name, info.Size(), want.Size)
	}
	found := File{hostfile.IdentityOf(info), want.Sum}
	verified.Lock()
	known := found == want || verified.files[found]
	verified.Unlock()
	if known && name != StateName {
		return nil
	}
	if sum, err := sumPages(s.Version, f, want.Size, nil); err != nil {
		return fmt.Errorf("read %s: %w", f.Name(), err)
	} else if sum != want.Sum {
		return s.Bad("its %s file has changed", name)
	}
	// A write within the same clock tick would not move the modification time.
	if name != StateName && time.Since(info.ModTime()) > time.Second {
		verified.Lock()
		defer verified.Unlock()
		if verified.files == nil || len(verified.files) >= 1024 {
			verified.files = map[File]bool{}
		}
		verified.files[found] = true
	}
	return nil
}

package snapshot

import (
	"encoding/json"
	"errors"
	"os"
	"syscall"

	"glovebox/jailer/internal/hostfile"
)

// Base is a path at which a VM keeps a link to a file of its last snapshot, so
// that the next one can start from it whatever becomes of that snapshot. It is
// out of the VMM's reach, and like the VM it does not outlast the host's kernel.
type Base string

// baseRecord is written after the link is made, and removed before it is.
type baseRecord struct {
	// Version is that of the manifest, which says how the sum is made.
	Version int `json:"version"`
	File
}

func (b Base) record() string { return string(b) + ".json" }

// Keep makes a file of s the base, by calling link. The sums of an earlier format
// cannot be carried on, so such a snapshot leaves no base.
func (b Base) Keep(s *Snapshot, name string, link func(src, dst string) error) error {
	file := s.files()[name]
	if err := b.Drop(); err != nil || file == nil || s.Version != manifestVersion {
		return err
	}
	if err := link(s.Path(name), string(b)); err != nil {
		return err
	}
	info, err := os.Stat(string(b))
	if err != nil {
		return err
	}
	data, _ := json.Marshal(baseRecord{s.Version, File{hostfile.IdentityOf(info), file.Sum}}) // cannot fail for this type
	return os.WriteFile(b.record(), data, 0o600)
}

// Drop leaves no base. One that is open stays readable.
func (b Base) Drop() error {
	return errors.Join(hostfile.IgnoreMissing(os.Remove(b.record())), hostfile.IgnoreMissing(os.Remove(string(b))))
}

// Open returns nil if there is no base, or if it has changed since it was kept.
func (b Base) Open() *BaseFile {
	var r baseRecord
	if data, err := os.ReadFile(b.record()); err != nil || json.Unmarshal(data, &r) != nil || r.Version != manifestVersion {
		return nil
	}
	f, err := os.Open(string(b))
	if err != nil {
		return nil
	}
	info, err := f.Stat()
	if err != nil || hostfile.IdentityOf(info) != r.Identity {
		f.Close()
		return nil
	}
	return &BaseFile{file: f, known: r.File, Allocated: info.Sys().(*syscall.Stat_t).Blocks * 512}
}

// BaseFile is an open Base.
type BaseFile struct {
	file  *os.File
	known File
	// Allocated is what a copy of it takes.
	Allocated int64
}

// Close does not wait while the file system frees a dropped base. b may be nil.
func (b *BaseFile) Close() {
	if b != nil {
		go b.file.Close()
	}
}

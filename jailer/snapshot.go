package jailer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// The files of a snapshot. One of QEMU that is not a template has its own pages
// in the state, and in the memory file those of the template that it came from.
const (
	manifestName = "manifest.json"
	stateName    = "state"
	memoryName   = "memory"
)

const (
	manifestVersion = 1
	// maxDeviceState bounds what a VMM may save beside the guest's memory.
	maxDeviceState = 64 * mib
)

// manifest is written last, so a folder that has one is whole.
type manifest struct {
	Version            int        `json:"version"`
	ID                 string     `json:"id"`
	Key                string     `json:"key"`
	VCPUs              int        `json:"vcpus"`
	MemoryBytes        int64      `json:"memory_bytes"`
	DiskBytesPerSecond int64      `json:"disk_bytes_per_second"`
	DiskOpsPerSecond   int64      `json:"disk_ops_per_second"`
	State              savedFile  `json:"state"`
	Memory             *savedFile `json:"memory,omitempty"`
	// Base is the ID of the template whose memory lies under the pages in State.
	// A checkpoint has no Memory file for it: its source holds the sealed copy.
	Base string `json:"base,omitempty"`
	// Sum covers the fields above.
	Sum string `json:"sum"`
}

type savedFile struct {
	fileIdentity
	Sum uint32 `json:"sum"`
}

func (m manifest) sum() string {
	m.Sum = ""
	data, _ := json.Marshal(m) // cannot fail for this type
	return hashOf(string(data))
}

type snapshot struct {
	manifest
	dir string
}

// mapped reports whether a restore starts from a memory file. s may be nil.
func (s *snapshot) mapped() bool { return s != nil && (s.Memory != nil || s.Base != "") }

func (s *snapshot) path(name string) string { return filepath.Join(s.dir, name) }

func (s *snapshot) bad(format string, args ...any) error {
	return fmt.Errorf("%w: %s: %s", ErrBadSnapshot, s.dir, fmt.Sprintf(format, args...))
}

// openSnapshot reads spec.Snapshot, and checks that it fits the spec and the VMM.
func openSnapshot(spec Spec, key string, verify bool) (*snapshot, error) {
	s := &snapshot{dir: spec.Snapshot}
	data, err := os.ReadFile(s.path(manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, s.bad("it has no manifest")
	} else if err != nil {
		return nil, err
	}
	switch err := json.Unmarshal(data, &s.manifest); {
	case err == nil && s.Version != manifestVersion:
		return nil, s.bad("its format is version %d, and this Glovebox reads %d", s.Version, manifestVersion)
	case err != nil || s.Sum != s.sum():
		return nil, s.bad("its manifest has changed")
	case s.Key != key:
		return nil, ErrForeignSnapshot
	case s.VCPUs != spec.VCPUs || s.MemoryBytes != spec.MemoryBytes:
		return nil, s.bad("it has %d vCPUs and %d MiB of memory", s.VCPUs, s.MemoryBytes/mib)
	case !verify:
		return s, nil
	}
	if err := s.verify(stateName, s.State); err != nil {
		return nil, err
	}
	if s.Memory != nil {
		if err := s.verify(memoryName, *s.Memory); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// verified holds the memory files, copied or touched since they were made, that
// this process has read in full and found intact.
var verified struct {
	sync.Mutex
	files map[savedFile]bool
}

func (s *snapshot) verify(name string, want savedFile) error {
	f, err := os.Open(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return s.bad("its %s file is missing", name)
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() != want.Size {
		return s.bad("its %s file has %d bytes, not %d", name, info.Size(), want.Size)
	}
	found := savedFile{identityOf(info), want.Sum}
	verified.Lock()
	known := found == want || verified.files[found]
	verified.Unlock()
	if known && name == memoryName {
		return nil
	}
	if sum, err := sumPages(f, want.Size, nil); err != nil {
		return fmt.Errorf("read %s: %w", f.Name(), err)
	} else if sum != want.Sum {
		return s.bad("its %s file has changed", name)
	}
	// A write within the same clock tick would not move the modification time.
	if name == memoryName && time.Since(info.ModTime()) > time.Second {
		verified.Lock()
		defer verified.Unlock()
		if verified.files == nil || len(verified.files) >= 1024 {
			verified.files = map[savedFile]bool{}
		}
		verified.files[found] = true
	}
	return nil
}

// snapshotWriter makes a snapshot out of files that no VMM has ever had open.
type snapshotWriter struct {
	snapshot
	madeDir bool
	made    []string
	// transient leaves out the syncs, and bare the copy of what the VMM wrote.
	transient, bare bool
}

// Checkpoint is VM.Snapshot for a snapshot that is restored only by this process
// and while the VM lives, as a fork's is. It does not wait for the disk.
func Checkpoint(ctx context.Context, machine VM, dir string) error {
	v, ok := machine.(*vm)
	if !ok {
		return errors.New("a checkpoint needs a VM from Start or Attach")
	}
	return v.snapshot(ctx, dir, true)
}

func (v *vm) snapshot(ctx context.Context, dir string, transient bool) error {
	return v.control(ctx, "snapshot", v.snapshotTimeout(), func(ctx context.Context, v *vm) error {
		// Memory that has seen a write fail would bring the failure back.
		if v.console.flush(); v.writeFailed.Err() != nil {
			return linkError{errors.New(causeWriteFailed)}
		}
		w, err := newSnapshotWriter(dir, v.spec, v.vmm.info.Key)
		if err != nil {
			return err
		}
		w.transient, w.bare = transient, transient && v.bare
		if err = v.vmm.driver.snapshot(ctx, v, w); err == nil {
			err = w.commit()
		}
		if err != nil {
			w.discard()
		}
		return err
	})
}

func newSnapshotWriter(dir string, spec Spec, key string) (*snapshotWriter, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return nil, err
	}
	err := os.Mkdir(dir, 0o700)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return &snapshotWriter{madeDir: err == nil, snapshot: snapshot{dir: dir, manifest: manifest{
		Version: manifestVersion, ID: rand.Text(), Key: key, VCPUs: spec.VCPUs, MemoryBytes: spec.MemoryBytes,
		DiskBytesPerSecond: spec.DiskBytesPerSecond, DiskOpsPerSecond: spec.DiskOpsPerSecond,
	}}}, nil
}

// write never replaces a file: a clone may have it mapped.
func (w *snapshotWriter) write(name string, fill func(*os.File) (sum uint32, err error)) (savedFile, error) {
	f, err := os.OpenFile(w.path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return savedFile{}, err
	}
	defer f.Close()
	w.made = append(w.made, f.Name())
	sum, err := fill(f)
	if err != nil {
		return savedFile{}, err
	}
	// With its time in the past, even an immediate write changes the file's identity.
	past := time.Now().Add(-2 * time.Second)
	if err := errors.Join(f.Chmod(0o444), os.Chtimes(f.Name(), past, past)); err != nil {
		return savedFile{}, err
	}
	if !w.transient {
		if err := f.Sync(); err != nil {
			return savedFile{}, err
		}
	}
	info, err := f.Stat()
	if err != nil {
		return savedFile{}, err
	}
	return savedFile{identityOf(info), sum}, nil
}

// copyFile saves the first size bytes of src, without its zero pages.
func (w *snapshotWriter) copyFile(name string, src *os.File, size int64) (savedFile, error) {
	if w.bare {
		w.made = append(w.made, w.path(name))
		return savedFile{}, errors.Join(src.Chmod(0o444), hardLink(descriptorPath(src), w.path(name)))
	}
	return w.write(name, func(f *os.File) (uint32, error) {
		if err := f.Truncate(size); err != nil {
			return 0, err
		}
		return sumPages(src, size, f)
	})
}

func (w *snapshotWriter) copyStream(name string, src io.Reader, limit int64) (savedFile, error) {
	return w.fromStream(name, src, limit, func(dst io.Writer, src io.Reader) error {
		_, err := io.Copy(dst, src)
		return err
	})
}

// fromStream saves what convert makes of src.
func (w *snapshotWriter) fromStream(name string, src io.Reader, limit int64, convert func(io.Writer, io.Reader) error) (savedFile, error) {
	return w.write(name, func(f *os.File) (uint32, error) {
		bounded := &io.LimitedReader{R: src, N: limit + 1}
		if err := convert(f, bounded); err != nil {
			return 0, err
		} else if bounded.N == 0 {
			return 0, fmt.Errorf("the VMM sent more than %d bytes", limit)
		}
		size, err := f.Seek(0, io.SeekCurrent)
		if err != nil {
			return 0, err
		}
		return sumPages(f, size, nil)
	})
}

func (w *snapshotWriter) commit() error {
	w.Sum = w.sum()
	if _, err := w.write(manifestName, func(f *os.File) (uint32, error) {
		return 0, json.NewEncoder(f).Encode(w.manifest)
	}); err != nil {
		return err
	}
	if err := os.Chmod(w.dir, 0o500); err != nil || w.transient {
		return err
	}
	return errors.Join(syncPath(w.dir), syncPath(filepath.Dir(w.dir)))
}

func (w *snapshotWriter) discard() {
	for _, path := range w.made {
		os.Remove(path)
	}
	if w.madeDir {
		os.Remove(w.dir)
	}
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

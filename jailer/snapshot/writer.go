package snapshot

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"glovebox/internal/atomicfile"
	"glovebox/jailer/internal/hostfile"
)

// Writer makes a snapshot out of files that no VMM has ever had open.
type Writer struct {
	Snapshot
	madeDir bool
	made    []string
	// Transient leaves out the syncs, and Bare the copy of what the VMM wrote.
	Transient, Bare bool
}

// NewWriter starts a snapshot in dir. It ends with Commit or Discard.
func NewWriter(dir string, m Machine) (*Writer, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return nil, err
	}
	err := os.Mkdir(dir, 0o700)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return &Writer{madeDir: err == nil, Snapshot: Snapshot{dir: dir, manifest: manifest{Version: manifestVersion, ID: rand.Text(), Machine: m}}}, nil
}

// write never replaces a file: a clone may have it mapped.
func (w *Writer) write(name string, fill func(*os.File) (sum uint32, err error)) (File, error) {
	f, err := os.OpenFile(w.Path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	w.made = append(w.made, f.Name())
	sum, err := fill(f)
	if err != nil {
		return File{}, err
	}
	// With its time in the past, even an immediate write changes the file's identity.
	past := time.Now().Add(-2 * time.Second)
	if err := errors.Join(f.Chmod(0o444), os.Chtimes(f.Name(), past, past)); err != nil {
		return File{}, err
	}
	if !w.Transient {
		if err := f.Sync(); err != nil {
			return File{}, err
		}
	}
	info, err := f.Stat()
	if err != nil {
		return File{}, err
	}
	return File{hostfile.IdentityOf(info), sum}, nil
}

// CopyFile saves the first size bytes of src, without its blocks of zeros.
func (w *Writer) CopyFile(name string, src *os.File, size int64) (File, error) {
	if w.Bare {
		w.made = append(w.made, w.Path(name))
		return File{}, errors.Join(src.Chmod(0o444), hostfile.HardLink(hostfile.DescriptorPath(src), w.Path(name)))
	}
	return w.write(name, func(f *os.File) (uint32, error) {
		if err := f.Truncate(size); err != nil {
			return 0, err
		}
		return sumPages(w.Version, src, size, f)
	})
}

// CopyStream saves src, which may have up to limit bytes.
func (w *Writer) CopyStream(name string, src io.Reader, limit int64) (File, error) {
	return w.FromStream(name, src, limit, func(dst io.Writer, src io.Reader) error {
		_, err := io.Copy(dst, src)
		return err
	})
}

// FromStream saves what convert makes of src.
func (w *Writer) FromStream(name string, src io.Reader, limit int64, convert func(io.Writer, io.Reader) error) (File, error) {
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
		return sumPages(w.Version, f, size, nil)
	})
}

// Commit writes the manifest, and makes the directory read-only.
func (w *Writer) Commit() error {
	w.Sum = w.sum()
	if _, err := w.write(manifestName, func(f *os.File) (uint32, error) {
		return 0, json.NewEncoder(f).Encode(w.manifest)
	}); err != nil {
		return err
	}
	if err := os.Chmod(w.dir, 0o500); err != nil || w.Transient {
		return err
	}
	return atomicfile.Sync(w.dir, filepath.Dir(w.dir))
}

// Discard removes what was written.
func (w *Writer) Discard() {
	for _, path := range w.made {
		os.Remove(path)
	}
	if w.madeDir {
		os.Remove(w.dir)
	}
}

// Package sparse copies disk images without filling in their holes.
package sparse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"glovebox/proto/filetar"
)

const block = 4096

// Copy makes dst, which must not exist, a copy of src with mode 0600. It shares
// blocks where the file system can, and otherwise copies only what is not a
// hole. It does not sync, and leaves no dst when it fails.
func Copy(dst, src string) error {
	return create(dst, src, func(out, in *os.File) error {
		if unix.IoctlFileClone(int(out.Fd()), int(in.Fd())) == nil {
			return nil
		}
		return extents(in, func(offset, length int64) error {
			if _, err := out.Seek(offset, io.SeekStart); err != nil {
				return err
			}
			_, err := io.CopyN(out, in, length)
			return err
		})
	})
}

// Compact is Copy, but also turns blocks of zeros into holes.
func Compact(dst, src string) error {
	var buf, zero [block]byte
	return create(dst, src, func(out, in *os.File) error {
		return extents(in, func(offset, length int64) error {
			for end := offset + length; offset < end; offset += block {
				b := buf[:min(block, end-offset)]
				if _, err := io.ReadFull(in, b); err != nil {
					return err
				}
				if bytes.Equal(b, zero[:len(b)]) {
					continue
				}
				if _, err := out.WriteAt(b, offset); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// WriteAt writes data into a hole, and leaves the hole where a block of it is zeros.
func WriteAt(f *os.File, data []byte, offset int64) error {
	var zero [block]byte
	for start, at := 0, 0; start < len(data); at += block {
		if b := data[min(at, len(data)):min(at+block, len(data))]; !bytes.Equal(b, zero[:len(b)]) {
			continue
		}
		if _, err := f.WriteAt(data[start:min(at, len(data))], offset+int64(start)); err != nil {
			return err
		}
		start = at + block
	}
	return nil
}

func create(dst, src string, fill func(out, in *os.File) error) error {
	// O_NONBLOCK keeps a FIFO in src's place from hanging the open.
	in, err := os.OpenFile(src, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("copy %s: not a regular file", src)
	}
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(out, in); err == nil {
		err = out.Truncate(info.Size())
	}
	if err = errors.Join(err, out.Close()); err != nil {
		_ = os.Remove(dst)
		return fmt.Errorf("copy %s: %w", src, err)
	}
	return nil
}

// extents calls fn for each run of data, with f positioned at its start.
func extents(f *os.File, fn func(offset, length int64) error) error {
	all, err := filetar.Extents(f, math.MaxInt64)
	if err != nil {
		return err
	}
	for _, e := range all {
		if _, err := f.Seek(e.Offset, io.SeekStart); err != nil {
			return err
		}
		if err := fn(e.Offset, e.Length); err != nil {
			return err
		}
	}
	return nil
}

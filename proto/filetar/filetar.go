// Package filetar is the tar that files travel in between host and guest. It adds
// to archive/tar what that lacks: writing holes, and reading past them unfilled.
package filetar

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// PAX records of our own.
const (
	// RecordSkipped and RecordReason, in a global header, name a file that could not
	// be read, and void an entry of that name before them.
	RecordSkipped = "GLOVEBOX.skipped"
	RecordReason  = "GLOVEBOX.reason"
	// RecordSize is the size of a file whose entry has no contents.
	RecordSize = "GLOVEBOX.size"
	// RecordStamp is equal for two files only if they are one unchanged inode.
	RecordStamp = "GLOVEBOX.stamp"
	// RecordSHA256 is the hexadecimal digest of a file whose entry has no contents.
	RecordSHA256 = "GLOVEBOX.sha256"
)

const (
	sparsePrefix = "GNU.sparse."
	tarBlock     = 512
	fileBlock    = 4096
	bufferSize   = 128 << 10
)

// An Extent is a run of a file that is not a hole.
type Extent struct{ Offset, Length int64 }

// Extents lists the data in the first size bytes of f, and moves f's offset.
func Extents(f *os.File, size int64) (all []Extent, err error) {
	for end := int64(0); end < size; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		} else if err != nil {
			return nil, err
		}
		if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		all = append(all, Extent{start, min(end, size) - start})
	}
	return all, nil
}

// WithoutZeros passes on all but blocks of zeros, which so become holes in a new
// file. The caller sets the file's size.
type WithoutZeros struct{ io.WriterAt }

var zeros [fileBlock]byte

// WriteAt implements io.WriterAt.
func (w WithoutZeros) WriteAt(p []byte, offset int64) (int, error) {
	start := 0
	for at := 0; at < len(p); {
		end := min(len(p), at+fileBlock-int((offset+int64(at))%fileBlock))
		if bytes.Equal(p[at:end], zeros[:end-at]) {
			if err := w.write(p[start:at], offset+int64(start)); err != nil {
				return start, err
			}
			start = end
		}
		at = end
	}
	if err := w.write(p[start:], offset+int64(start)); err != nil {
		return start, err
	}
	return len(p), nil
}

func (w WithoutZeros) write(p []byte, offset int64) (err error) {
	if len(p) > 0 {
		_, err = w.WriterAt.WriteAt(p, offset)
	}
	return err
}

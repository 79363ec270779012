package filetar

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// maxExtents keeps a map within the 1 MiB that archive/tar allows a header.
const maxExtents = 30_000

// A SourceError is a file that could not be read. The archive is still well formed:
// the file's entry, if it was begun, is filled with zeros.
type SourceError struct{ error }

func (e SourceError) Unwrap() error { return e.error }

// ErrShrank is the cause of a SourceError for a file that ended early.
var ErrShrank = errors.New("it shrank while it was read")

// Writer is a tar.Writer that keeps holes.
type Writer struct {
	*tar.Writer
	out    *renamer
	buffer []byte
}

// NewWriter starts an archive on w.
func NewWriter(w io.Writer) *Writer {
	out := &renamer{w: w}
	return &Writer{Writer: tar.NewWriter(out), out: out, buffer: make([]byte, bufferSize)}
}

// renamer gives PAX records the prefix that archive/tar refuses to write. A
// header's records are one write, and have no checksum.
type renamer struct {
	w            io.Writer
	placeholders []string
}

func (r *renamer) Write(p []byte) (int, error) {
	for _, placeholder := range r.placeholders {
		p = bytes.ReplaceAll(p, []byte(placeholder), []byte(sparsePrefix))
	}
	return r.w.Write(p)
}

// WriteFile adds the first h.Size bytes of f, as a sparse file if it has holes.
func (w *Writer) WriteFile(h *tar.Header, f *os.File) error {
	extents, err := Extents(f, h.Size)
	if err != nil {
		return SourceError{err}
	}
	for gap := int64(fileBlock); len(extents) > maxExtents; gap *= 2 {
		extents = bridge(extents, gap)
	}
	if h.Size == 0 || len(extents) == 1 && extents[0].Length == h.Size {
		err = w.WriteHeader(h)
	} else {
		err = w.writeSparseHeader(*h, extents)
	}
	if err != nil {
		return err
	}
	var readErr error
	for _, e := range extents {
		for done := int64(0); done < e.Length; done += bufferSize {
			part := w.buffer[:min(bufferSize, e.Length-done)]
			if readErr == nil {
				_, readErr = f.ReadAt(part, e.Offset+done)
			}
			if readErr != nil {
				clear(part)
			}
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
	}
	if errors.Is(readErr, io.EOF) {
		return SourceError{ErrShrank}
	} else if readErr != nil {
		return SourceError{readErr}
	}
	return nil
}

// bridge joins extents that are at most gap apart.
func bridge(extents []Extent, gap int64) []Extent {
	joined := extents[:1]
	for _, e := range extents[1:] {
		if last := &joined[len(joined)-1]; e.Offset-(last.Offset+last.Length) <= gap {
			last.Length = e.Offset + e.Length - last.Offset
		} else {
			joined = append(joined, e)
		}
	}
	return joined
}

// writeSparseHeader uses format 0.1, the one whose map archive/tar shows a reader.
func (w *Writer) writeSparseHeader(h tar.Header, extents []Extent) error {
	var list strings.Builder
	var stored int64
	for _, e := range extents {
		fmt.Fprintf(&list, "%d,%d,", e.Offset, e.Length)
		stored += e.Length
	}
	// GNU tar takes the file's size from the last extent.
	fmt.Fprintf(&list, "%d,0", h.Size)
	// Records are written in order of their keys, and GNU tar needs the map last.
	random := rand.Text()[:len(sparsePrefix)-1]
	early, late := "A"+random, "B"+random
	h.PAXRecords = map[string]string{
		early + "name": h.Name, early + "size": strconv.FormatInt(h.Size, 10),
		early + "numblocks": strconv.Itoa(len(extents) + 1), late + "map": list.String(),
	}
	// A reader that knows no sparse files must not take the extents for the file.
	h.Name, h.Size, h.Format = "GNUSparseFile.0/data", stored, tar.FormatPAX
	w.out.placeholders = []string{early, late}
	defer func() { w.out.placeholders = nil }()
	return w.WriteHeader(&h)
}

// WriteSkipped says that a file or a directory could not be read.
func (w *Writer) WriteSkipped(name string, cause error) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{RecordSkipped: name, RecordReason: cause.Error()}})
}

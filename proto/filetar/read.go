package filetar

import (
	"archive/tar"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
)

// Reader is a tar.Reader that can pass over holes. The archive may be hostile.
type Reader struct {
	in     io.Reader
	tar    *tar.Reader
	header *tar.Header
	// extents is the entry's map, if it has one that archive/tar shows.
	extents []Extent
	// raw is the rest of an entry that is being read past the tar.Reader.
	raw    *io.LimitedReader
	buffer []byte
}

// NewReader reads the archive in.
func NewReader(in io.Reader) *Reader {
	return &Reader{in: in, tar: tar.NewReader(in), buffer: make([]byte, bufferSize)}
}

// Next goes to the next entry. The caller judges its name.
func (r *Reader) Next() (h *tar.Header, err error) {
	if r.raw != nil {
		if _, err := io.CopyN(io.Discard, r.raw, r.raw.N); err != nil {
			return nil, unexpected(err)
		}
		r.raw, r.tar = nil, tar.NewReader(r.in)
	}
	if h, err = r.tar.Next(); err != nil && !errors.Is(err, tar.ErrInsecurePath) {
		return nil, err
	}
	r.header, r.extents = h, nil
	records := h.PAXRecords
	if list := records[sparsePrefix+"map"]; list != "" && h.Typeflag == tar.TypeReg && records[sparsePrefix+"major"]+records[sparsePrefix+"minor"] == "" {
		// archive/tar has checked that these are pairs, in order and inside the file.
		numbers := strings.Split(list, ",")
		for i := 0; i+1 < len(numbers); i += 2 {
			offset, _ := strconv.ParseInt(numbers[i], 10, 64)
			length, _ := strconv.ParseInt(numbers[i+1], 10, 64)
			r.extents = append(r.extents, Extent{offset, length})
		}
	}
	return h, nil
}

// Read reads the entry with its holes as zeros. Use it or CopyTo, not both.
func (r *Reader) Read(p []byte) (int, error) { return r.tar.Read(p) }

// Sparse reports whether the entry was stored with holes, in any format.
func (r *Reader) Sparse() bool {
	records := r.header.PAXRecords
	return r.header.Typeflag == tar.TypeGNUSparse || records[sparsePrefix+"map"]+records[sparsePrefix+"major"] != ""
}

// Stored is how many bytes CopyTo writes.
func (r *Reader) Stored() (n int64) {
	if r.extents == nil {
		return r.header.Size
	}
	for _, e := range r.extents {
		n += e.Length
	}
	return n
}

// DiskSpace is at least the room that CopyTo's bytes take on a disk.
func (r *Reader) DiskSpace() int64 {
	return min(r.Stored(), math.MaxInt64/2) + 2*fileBlock*int64(len(r.extents))
}

// CopyTo writes the entry's data at its offsets. The caller sets the file's size.
// After an error of w, Next still finds the following entry.
func (r *Reader) CopyTo(w io.WriterAt) error {
	from, extents := io.Reader(r.tar), []Extent{{0, r.header.Size}}
	if r.extents != nil {
		// A tar.Reader does not read ahead, so the extents come next.
		stored := r.Stored()
		r.raw = &io.LimitedReader{R: r.in, N: max(stored, stored+(-stored&(tarBlock-1)))}
		from, extents = r.raw, r.extents
	}
	for _, e := range extents {
		for done := int64(0); done < e.Length; done += bufferSize {
			part := r.buffer[:min(bufferSize, e.Length-done)]
			if _, err := io.ReadFull(from, part); err != nil {
				return unexpected(err)
			}
			if _, err := w.WriteAt(part, e.Offset+done); err != nil {
				return err
			}
		}
	}
	return nil
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

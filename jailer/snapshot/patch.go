package snapshot

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/hostfile"
)

// LinkBase saves base as it is. It fails across file systems.
func (w *Writer) LinkBase(name string, base *BaseFile) (File, error) {
	if err := hostfile.HardLink(hostfile.DescriptorPath(base.file), w.Path(name)); err != nil {
		return File{}, err
	}
	w.made = append(w.made, w.Path(name))
	return base.known, nil
}

// ApplyDiff saves base with the pages of diff written over it. Those are all
// that is not a hole, pages of zeros too. Nothing else of either file is read,
// unless base has to be copied.
func (w *Writer) ApplyDiff(name string, base *BaseFile, diff *os.File) (File, error) {
	size := base.known.Size
	return w.write(name, func(f *os.File) (uint32, error) {
		if err := f.Truncate(size); err != nil {
			return 0, err
		}
		p, sum, done := &patch{dst: f, base: base}, base.known.Sum, int64(0)
		olds := make([]byte, chunkSize)
		err := eachChunk(diff, size, func(start int64, chunk []byte) error {
			if _, err := base.file.ReadAt(olds[:len(chunk)], start); err != nil {
				return err
			}
			for at := 0; at < len(chunk); at += PageSize {
				offset, page, old := start+int64(at), chunk[at:at+PageSize], olds[at:at+PageSize]
				if bytes.Equal(page, old) {
					continue
				}
				sum += pageSum(offset, page) - pageSum(offset, old)
				if err := errors.Join(p.share(done, offset), p.write(offset, page)); err != nil {
					return err
				}
				done = offset + PageSize
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		return sum, errors.Join(p.share(done, size), p.flush())
	})
}

// FromPages saves a file of size bytes that has the pages which fill puts, in
// ascending order, and zeros elsewhere. base may be nil.
func (w *Writer) FromPages(name string, size int64, base *BaseFile, fill func(put func(offset int64, page []byte) error) error) (File, error) {
	return w.write(name, func(f *os.File) (sum uint32, err error) {
		if err := f.Truncate(size); err != nil {
			return 0, err
		}
		p, old := &patch{dst: f, base: base}, make([]byte, PageSize)
		err = fill(func(offset int64, page []byte) error {
			sum += pageSum(offset, page)
			if base != nil {
				if _, err := base.file.ReadAt(old, offset); err != nil {
					return err
				} else if bytes.Equal(page, old) {
					return p.share(offset, offset+PageSize)
				}
			}
			return p.write(offset, page)
		})
		if err != nil {
			return 0, err
		}
		return sum, p.flush()
	})
}

// patch fills a file of holes from front to back, with new pages and with ranges
// of its base. It gathers neighbours of one kind into one system call.
//
// A reflink of all of the base, written over, would take more room: around each
// write to a shared block, XFS sets 128 KiB aside for minutes.
type patch struct {
	dst  *os.File
	base *BaseFile
	// The pending range has these pages, or without any is the base's.
	start, end int64
	pages      []byte
}

func (p *patch) share(start, end int64) (err error) {
	if start == end {
		return nil
	}
	if start != p.end || len(p.pages) > 0 {
		err, p.start = p.flush(), start
	}
	p.end = end
	return err
}

func (p *patch) write(offset int64, page []byte) (err error) {
	if isZero(page) {
		return nil
	}
	if offset != p.end || len(p.pages) == 0 || len(p.pages) == chunkSize {
		err, p.start = p.flush(), offset
	}
	p.pages, p.end = append(p.pages, page...), offset+PageSize
	return err
}

func (p *patch) flush() error {
	start, end, pages := p.start, p.end, p.pages
	p.start, p.pages = end, pages[:0]
	switch {
	case start == end:
		return nil
	case len(pages) > 0:
		_, err := p.dst.WriteAt(pages, start)
		return err
	case unix.IoctlFileCloneRange(int(p.dst.Fd()), &unix.FileCloneRange{
		Src_fd: int64(p.base.file.Fd()), Src_offset: uint64(start), Src_length: uint64(end - start), Dest_offset: uint64(start),
	}) == nil:
		return nil
	}
	return copyRange(p.dst, p.base.file, start, end)
}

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
// that is not a hole, pages of zeros too. Of base, only the blocks that have such
// a page are read, unless it has to be copied.
func (w *Writer) ApplyDiff(name string, base *BaseFile, diff *os.File) (File, error) {
	size := base.known.Size
	return w.write(name, func(f *os.File) (uint32, error) {
		if err := f.Truncate(size); err != nil {
			return 0, err
		}
		p, sum, done := &patch{dst: f, base: base}, base.known.Sum, int64(0)
		block, blockAt, changed := make([]byte, BlockSize), int64(-1), false
		putBlock := func() error {
			if !changed {
				return nil
			}
			from := done
			done, changed = blockAt+BlockSize, false
			return errors.Join(p.share(from, blockAt), p.write(blockAt, block))
		}
		err := eachChunk(diff, size, func(start int64, chunk []byte) error {
			for offset, page := range pieces(start, chunk, PageSize) {
				if at := offset &^ (BlockSize - 1); at != blockAt {
					if err := putBlock(); err != nil {
						return err
					} else if _, err := base.file.ReadAt(block, at); err != nil {
						return err
					}
					blockAt = at
				}
				if old := block[offset-blockAt:][:PageSize]; !bytes.Equal(page, old) {
					sum, changed = sum+pageSum(offset, page)-pageSum(offset, old), true
					copy(old, page)
				}
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		return sum, errors.Join(putBlock(), p.share(done, size), p.flush())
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

// write takes up to a block.
func (p *patch) write(offset int64, data []byte) (err error) {
	if isZero(data) {
		return nil
	}
	if offset != p.end || len(p.pages) == 0 || len(p.pages) >= chunkSize {
		err, p.start = p.flush(), offset
	}
	p.pages, p.end = append(p.pages, data...), offset+int64(len(data))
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

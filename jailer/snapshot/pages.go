package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// PageSize is the guest's.
	PageSize = 4096
	// BlockSize is the least of a memory file that is written, shared or left a hole.
	// A reflink takes time for each extent, and single pages would leave a hundred
	// thousand in 512 MiB.
	BlockSize = 16 * PageSize
	chunkSize = 16 * BlockSize
)

var zeros [BlockSize]byte

func isZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }

// eachExtent calls f for each page-aligned range between from and to that is not a hole.
func eachExtent(file *os.File, from, to int64, f func(start, end int64) error) error {
	for end := from; end < to; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= to {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		end = min(to, (max(end, start+1)+PageSize-1)&^(PageSize-1))
		if err := f(start&^(PageSize-1), end); err != nil {
			return err
		}
	}
	return nil
}

// eachChunk reads what is not a hole in the first size bytes.
func eachChunk(file *os.File, size int64, f func(start int64, chunk []byte) error) error {
	buf := make([]byte, min(size, chunkSize))
	return eachExtent(file, 0, size, func(start, end int64) error {
		for ; start < end; start += chunkSize {
			chunk := buf[:min(end-start, chunkSize)]
			if _, err := file.ReadAt(chunk, start); err != nil {
				return err
			}
			if err := f(start, chunk); err != nil {
				return err
			}
		}
		return nil
	})
}

// DataBytes returns how much of the first size bytes is not a hole, in whole pages.
func DataBytes(file *os.File, size int64) (n int64, err error) {
	err = eachExtent(file, 0, size, func(start, end int64) error {
		n += end - start
		return nil
	})
	return n, err
}

// CopyExtents copies within the kernel, and keeps holes.
func CopyExtents(dst, src *os.File, size int64) error {
	if err := dst.Truncate(size); err != nil {
		return err
	}
	return copyRange(dst, src, 0, size)
}

func copyRange(dst, src *os.File, from, to int64) error {
	return eachExtent(src, from, to, func(start, end int64) error {
		if _, err := dst.Seek(start, io.SeekStart); err != nil {
			return err
		}
		for start < end {
			n, err := unix.Sendfile(int(dst.Fd()), int(src.Fd()), &start, int(min(end-start, 1<<30)))
			if err != nil && !errors.Is(err, unix.EINTR) {
				return err
			} else if n == 0 {
				return io.ErrUnexpectedEOF
			}
		}
		return nil
	})
}

// A file's sum adds up those of its pages, so it can follow a change from the
// changed pages alone. Pages of zeros add nothing, so a file and a sparse copy of
// it have the same sum. It detects accidents only: no VMM can write the files that
// it covers. Version 1 took one CRC over all of the pages.

func pageSum(offset int64, page []byte) uint32 {
	if isZero(page) {
		return 0
	}
	// A CRC is linear: unmixed, the same change to many pages can cancel out.
	sum := pageCRC(0, offset, page)
	for range 2 {
		sum *= 0x9e3779b1
		sum ^= sum >> 15
	}
	return sum
}

func pageCRC(crc uint32, offset int64, page []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Update(crc, table, binary.LittleEndian.AppendUint64(nil, uint64(offset))), table, page)
}

// sumPages returns a file's sum in a manifest of this version. It writes the blocks
// that are not all zeros to dst, if there is one.
func sumPages(version int, src *os.File, size int64, dst *os.File) (sum uint32, err error) {
	p := &patch{dst: dst}
	err = eachChunk(src, size, func(start int64, chunk []byte) error {
		for offset, page := range pieces(start, chunk, PageSize) {
			if version > 1 {
				sum += pageSum(offset, page)
			} else if !isZero(page) {
				sum = pageCRC(sum, offset, page)
			}
		}
		if dst == nil {
			return nil
		}
		for offset, block := range pieces(start, chunk, BlockSize) {
			if err := p.write(offset, block); err != nil {
				return err
			}
		}
		return nil
	})
	return sum, errors.Join(err, p.flush())
}

// pieces cuts the data that lies at start, and yields each piece with its offset.
func pieces(start int64, data []byte, size int) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		for piece := range slices.Chunk(data, size) {
			if !yield(start, piece) {
				return
			}
			start += int64(size)
		}
	}
}

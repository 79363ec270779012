package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// PageSize is the guest's.
const PageSize = 4096

var zeroPage [PageSize]byte

// eachExtent calls f for each page-aligned range of the first size bytes that is not a hole.
func eachExtent(file *os.File, size int64, f func(start, end int64) error) error {
	for end := int64(0); end < size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		end = min(size, (max(end, start+1)+PageSize-1)&^(PageSize-1))
		if err := f(start&^(PageSize-1), end); err != nil {
			return err
		}
	}
	return nil
}

// CopyExtents copies within the kernel, and keeps holes.
func CopyExtents(dst, src *os.File, size int64) error {
	if err := dst.Truncate(size); err != nil {
		return err
	}
	return eachExtent(src, size, func(start, end int64) error {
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

// sumPages returns the CRC-32C of the offset and content of every page that is
// not all zeros, so a file and a sparse copy of it have the same sum. It writes
// those pages to dst, if there is one. The sum detects accidents only: no VMM
// can write the files that it covers.
func sumPages(src *os.File, size int64, dst *os.File) (sum uint32, err error) {
	table := crc32.MakeTable(crc32.Castagnoli)
	buf := make([]byte, min(size, 256<<10))
	offset := make([]byte, 8)
	err = eachExtent(src, size, func(start, end int64) error {
		for ; start < end; start += int64(len(buf)) {
			chunk := buf[:min(end-start, int64(len(buf)))]
			if _, err := src.ReadAt(chunk, start); err != nil {
				return err
			}
			for at := 0; at < len(chunk); at += PageSize {
				run := at
				for ; at < len(chunk); at += PageSize {
					page := chunk[at:min(at+PageSize, len(chunk))]
					if bytes.Equal(page, zeroPage[:len(page)]) {
						break
					}
					binary.LittleEndian.PutUint64(offset, uint64(start)+uint64(at))
					sum = crc32.Update(crc32.Update(sum, table, offset), table, page)
				}
				if dst != nil && at > run {
					if _, err := dst.WriteAt(chunk[run:min(at, len(chunk))], start+int64(run)); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
	return sum, err
}

package sparse

import (
	"cmp"
	"errors"
	"math"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HasReflinks reports whether files in dir can share blocks. An error says that
// it could not try, as on a full disk.
func HasReflinks(dir string) (bool, error) {
	var fds [2]int
	for i := range fds {
		file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		defer file.Close()
		fds[i] = int(file.Fd())
	}
	return unix.IoctlFileClone(fds[0], fds[1]) == nil, nil
}

// Unshared returns the bytes of the file at path that lie in other blocks than
// those of the file at other. It fails where the file system does not tell.
func Unshared(path, other string) (uint64, error) {
	// Until it is written back, an overwritten block still shows as the shared one.
	ours, err := locate(path, fiemapFlagSync)
	if err != nil {
		return 0, err
	}
	theirs, err := locate(other, fiemapFlagSync)
	if err != nil || ours.device != theirs.device {
		return ours.bytes, nil //nolint:nilerr // nothing is known to be shared
	}
	return ours.bytes - overlap(ours.runs, theirs.runs), nil
}

// WatchGrowth returns a function that gives the bytes that the file has taken since
// this call. Where the file system does not tell more, it goes by the allocated size.
func WatchGrowth(path string) (grown func() uint64) {
	then, _ := locate(path, 0)
	unplaced := func(l location) uint64 { return l.allocated - min(l.allocated, overlap(l.runs, then.runs)) }
	before := unplaced(then)
	return func() uint64 {
		now, _ := locate(path, 0)
		return max(unplaced(now), before) - before
	}
}

// run is a range of bytes on a device.
type run struct{ start, end uint64 }

// overlap returns how much of a is also in b. Both are sorted by start.
func overlap(a, b []run) (bytes uint64) {
	for _, r := range a {
		for len(b) > 0 && b[0].end <= r.start {
			b = b[1:]
		}
		for _, s := range b {
			if s.start >= r.end {
				break
			}
			if from, to := max(r.start, s.start), min(r.end, s.end); from < to {
				bytes, r.start = bytes+to-from, to
			}
		}
	}
	return bytes
}

// location is where a file's data lies.
type location struct {
	device uint64
	// bytes is the length of the extents. allocated also has what is set aside for writes in the page cache.
	bytes, allocated uint64
	// runs is sorted, and leaves out the extents that have no exact place.
	runs []run
}

// From linux/fiemap.h.
const (
	fsIocFiemap    = 0xc020660b
	fiemapFlagSync = 0x1
	extentLast     = 0x1
	// extentInexact is UNKNOWN, DELALLOC, ENCODED, NOT_ALIGNED, DATA_INLINE and DATA_TAIL.
	extentInexact = 0x2 | 0x4 | 0x8 | 0x100 | 0x200 | 0x400
)

type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [512]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// locate gives allocated even where the file system tells no more.
func locate(path string, flags uint32) (location, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return location{}, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return location{}, os.NewSyscallError("fstat", err)
	}
	l := location{device: stat.Dev, allocated: uint64(stat.Blocks) * 512}
	m := &fiemap{flags: flags}
	for last := false; !last; {
		m.length, m.count = math.MaxUint64, uint32(len(m.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), fsIocFiemap, uintptr(unsafe.Pointer(m))); errno != 0 {
			return location{allocated: l.allocated}, os.NewSyscallError("FIEMAP", errno)
		}
		last = m.mapped == 0
		for _, e := range m.extents[:m.mapped] {
			if l.bytes += e.length; e.flags&extentInexact == 0 {
				l.runs = append(l.runs, run{e.physical, e.physical + e.length})
			}
			m.start, last = e.logical+e.length, e.flags&extentLast != 0
		}
	}
	slices.SortFunc(l.runs, func(a, b run) int { return cmp.Compare(a.start, b.start) })
	return l, nil
}

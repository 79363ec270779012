// Package baseline keeps the archives that were imported into a session's
// project directory before its work began, and compares the directory with them.
package baseline

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/diff"
	"glovebox/daemon/fault"
	"glovebox/daemon/quota"
	v1 "glovebox/proto/glovebox/v1"
)

// The archives are files in the session's directory, named with this prefix,
// which holds the format's version, then their order and the guest's time of
// unpacking. Each is a length-delimited ImportArchiveRequest with an absolute path
// and no data, and then the client's bytes. None is ever changed, so forks share them.
const (
	prefix      = "baseline-v1-"
	maxArchives = 64
)

var errFull = fault.OverLimit.New(
	"a baseline holds up to %d archives, and a quarter more than the session's disk: raise --disk, or copy in less", maxArchives)

// Baseline is one session's.
type Baseline struct {
	dir   string
	limit int64
	space *quota.Space
	// inFlight counts the bytes of the imports that are open.
	inFlight atomic.Int64
	// comparing admits one comparison at a time, which bounds the memory and the
	// temporary space that a session takes.
	comparing chan struct{}
}

// New returns the baseline in dir of a session with a disk of this size.
func New(dir string, diskBytes uint64, space *quota.Space) *Baseline {
	// The limit has room for the headers of as many files as the disk has inodes.
	return &Baseline{dir: dir, limit: int64(diskBytes + diskBytes/4), space: space, comparing: make(chan struct{}, 1)}
}

func (b *Baseline) archives() (paths []string, size int64, err error) {
	entries, err := os.ReadDir(b.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			info, err := entry.Info()
			if err != nil {
				return nil, 0, err
			}
			paths, size = append(paths, filepath.Join(b.dir, entry.Name())), size+info.Size()
		}
	}
	return paths, size, err
}

// Size returns the bytes in the archives.
func (b *Baseline) Size() (uint64, error) {
	_, size, err := b.archives()
	return uint64(size), err
}

// An Import is an archive on its way into a baseline. Until Commit its file has
// no name, so no failure leaves any of it.
type Import struct {
	baseline *Baseline
	file     *os.File
	// earlier is the size of the baseline before, and written this archive's.
	earlier, written int64
}

// Begin starts the import of an archive that the guest unpacks in the absolute path dir.
func (b *Baseline) Begin(dir string, options *v1.DiffOptions) (_ *Import, err error) {
	i := &Import{baseline: b}
	if _, i.earlier, err = b.archives(); err != nil {
		return nil, err
	}
	if i.file, err = os.OpenFile(b.dir, os.O_WRONLY|unix.O_TMPFILE, 0o600); err != nil {
		return nil, err
	}
	if _, err := protodelim.MarshalTo(i, &v1.ImportArchiveRequest{Path: dir, DiffOptions: options}); err != nil {
		i.Close()
		return nil, err
	}
	return i, nil
}

func (i *Import) Write(p []byte) (int, error) {
	b := i.baseline
	i.written += int64(len(p))
	if i.earlier+b.inFlight.Add(int64(len(p))) > b.limit {
		return 0, errFull
	}
	if err := b.space.Check(); err != nil {
		return 0, err
	}
	return i.file.Write(p)
}

// Size returns the archive's bytes so far.
func (i *Import) Size() uint64 { return uint64(i.written) }

// Commit adds the archive, and returns the baseline's new size. Commits to one
// baseline must not overlap. unpackedAt is the guest's clock, in Unix nanoseconds.
func (i *Import) Commit(unpackedAt int64) (uint64, error) {
	b := i.baseline
	paths, size, err := b.archives()
	if err != nil {
		return 0, err
	}
	if size += i.written; len(paths) >= maxArchives || size > b.limit {
		return 0, errFull
	}
	path := filepath.Join(b.dir, fmt.Sprintf("%s%02d-%d", prefix, len(paths), max(0, unpackedAt)))
	err = unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", i.file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	return uint64(size), os.NewSyscallError("store the baseline", err)
}

// Close must follow, with or without Commit.
func (i *Import) Close() {
	i.file.Close()
	i.baseline.inFlight.Add(-i.written)
}

func archiveSource(f *os.File) (*diff.Source, error) {
	head := &v1.ImportArchiveRequest{}
	if err := protodelim.UnmarshalFrom(bufio.NewReader(f), head); err != nil {
		return nil, fault.Damaged.Wrap(err, "the session's baseline is damaged")
	}
	unpackedAt, _ := strconv.ParseInt(f.Name()[strings.LastIndexByte(f.Name(), '-')+1:], 10, 64)
	return &diff.Source{Dir: head.Path, File: f, Offset: int64(protowire.SizeBytes(proto.Size(head))), Options: head.DiffOptions, UnpackedAt: unpackedAt}, nil
}

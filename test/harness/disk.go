package harness

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"glovebox/internal/must"
	"glovebox/internal/sparse"
)

// Disk is a file system of the test's own, in a sparse file. Give its Dir to
// NewIn. The package's TestMain must call InPrivateMounts.
type Disk struct {
	Dir string
	t   testing.TB
}

// NewExt4 returns a disk without reflinks.
func NewExt4(t testing.TB, bytes int64) Disk {
	t.Helper()
	return newDisk(t, bytes, "mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-N", "16384", "-E", "lazy_journal_init=1,nodiscard")
}

// NewXFS returns a disk with reflinks. It needs 300 MiB, and its log takes 64 of them.
func NewXFS(t testing.TB, bytes int64) Disk {
	t.Helper()
	return newDisk(t, bytes, "mkfs.xfs", "-q", "-m", "reflink=1")
}

// NewWithReflinks is New with a state directory that has reflinks, and plenty
// of room. The package's TestMain must call InPrivateMounts.
func NewWithReflinks(t testing.TB) *Host {
	t.Helper()
	if has, _ := sparse.HasReflinks(os.TempDir()); has {
		return New(t)
	}
	return NewIn(t, NewXFS(t, 32<<30).Dir)
}

func newDisk(t testing.TB, bytes int64, mkfs ...string) Disk {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("this test mounts a file system, which needs root")
	}
	if os.Getenv(privateMounts) == "" {
		t.Fatal("this test mounts a file system: call harness.InPrivateMounts first in TestMain")
	}
	root, err := os.MkdirTemp("", "gd")
	must.Do(t, err)
	t.Cleanup(func() { os.RemoveAll(root) })
	image, dir := filepath.Join(root, "image"), filepath.Join(root, "m")
	must.Do(t, errors.Join(os.Chmod(root, 0o755), os.Mkdir(dir, 0o755)))
	for _, argv := range [][]string{{"truncate", "-s", strconv.FormatInt(bytes, 10), image}, append(mkfs, image), {"mount", "-o", "loop", image, dir}} {
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", argv, err, out)
		}
	}
	// The loop device goes with the last mount.
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return Disk{dir, t}
}

// DiskAt returns the file system that the test has mounted at dir.
func DiskAt(t testing.TB, dir string) Disk { return Disk{dir, t} }

// Free returns the free bytes.
func (d Disk) Free() int64 {
	d.t.Helper()
	var fs syscall.Statfs_t
	must.Do(d.t, syscall.Statfs(d.Dir, &fs))
	return int64(fs.Bavail) * fs.Bsize
}

// Fill takes all of the free space but left.
func (d Disk) Fill(left int64) {
	d.t.Helper()
	file, err := os.OpenFile(filepath.Join(d.Dir, "filler"), os.O_CREATE|os.O_WRONLY, 0o600)
	must.Do(d.t, err)
	defer file.Close()
	// XFS refuses a request that leaves it no room for its own records, and gives none of it.
	for most := d.Free(); most >= 4096 && d.Free() > left; {
		info, err := file.Stat()
		must.Do(d.t, err)
		if err := syscall.Fallocate(int(file.Fd()), 0, info.Size(), max(min(most, d.Free()-left), 1)); errors.Is(err, syscall.ENOSPC) {
			most /= 2
		} else {
			must.Do(d.t, err)
		}
	}
}

// Empty gives back what Fill took.
func (d Disk) Empty() {
	d.t.Helper()
	// XFS frees a removed file's blocks in the background, and a truncated one's at once.
	must.Do(d.t, os.WriteFile(filepath.Join(d.Dir, "filler"), nil, 0o600))
}

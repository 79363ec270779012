package transfer

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/workspace"
	"glovebox/proto/filetar"
	v1 "glovebox/proto/glovebox/v1"
)

// A single file that may have holes travels as an archive, which alone can say
// where they are. Files of /proc and /sys, whose sizes are false, are no larger than this.
const minSparseFile = 64 << 10

func hasHoles(f *os.File, info fs.FileInfo) bool {
	if !info.Mode().IsRegular() || info.Size() <= minSparseFile {
		return false
	}
	firstHole, err := f.Seek(0, unix.SEEK_HOLE)
	_, _ = f.Seek(0, io.SeekStart)
	return err == nil && firstHole < info.Size()
}

// sparseFileIn replaces the guest's file only once all has arrived, as WriteFile does.
func (t *Copy) sparseFileIn(ctx context.Context, f *os.File, info fs.FileInfo) error {
	dir, temporary := path.Dir(t.Guest), ".glovebox-"+rand.Text()
	err := t.ImportArchive(ctx, dir, t.GuestUser, nil, func(w io.Writer) error {
		archive := filetar.NewWriter(io.MultiWriter(w, t.meter))
		h := &tar.Header{Name: temporary, Typeflag: tar.TypeReg, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: time.Now()}
		if err := archive.WriteFile(h, f); err != nil {
			return err
		}
		return archive.Close()
	})
	t.meter.done, temporary = uint64(info.Size()), path.Join(dir, temporary)
	if err == nil {
		_, err = t.Files.RenameFile(ctx, &v1.RenameFileRequest{SessionId: t.ID, Path: temporary, NewPath: t.Guest, User: t.GuestUser})
	}
	if err != nil {
		_, _ = t.Files.RemoveFile(ctx, &v1.RemoveFileRequest{SessionId: t.ID, Path: temporary, User: t.GuestUser})
	}
	return err
}

func (t *Copy) sparseFileOut(ctx context.Context, limit int64) error {
	stream, err := t.ExportArchive(ctx, t.Guest, t.GuestUser)
	if err != nil {
		return err
	}
	defer stream.Close()
	archive := filetar.NewReader(t.meter.count(stream))
	h, err := archive.Next()
	if err != nil {
		return fmt.Errorf("read %s: %w", t.Guest, err)
	}
	if archive.DiskSpace() > limit {
		return t.tooLarge()
	}
	return workspace.WriteFile(t.HostUser, t.Host, fs.FileMode(h.Mode)|0o400, func(f *os.File) error {
		if err := errors.Join(archive.CopyTo(f), f.Truncate(h.Size)); err != nil {
			return err
		}
		// Only the archive's end shows that the guest read the file whole.
		if _, err := archive.Next(); !errors.Is(err, io.EOF) {
			return cmp.Or(err, fmt.Errorf("%s arrived as more than one file", t.Guest))
		}
		t.meter.done = uint64(h.Size)
		_ = os.Chtimes(f.Name(), time.Time{}, h.ModTime)
		return nil
	})
}

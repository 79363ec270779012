package images

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"glovebox/images/internal/failure"
	"glovebox/internal/sparse"
	"glovebox/internal/tool"
)

const (
	minDiskBytes = 16 << 20
	maxDiskBytes = 4 << 40
	// diskFeatures are spelled out so that the host's mke2fs.conf has no say.
	diskFeatures = "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,sparse_super2," +
		"large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)

// FormatDisk makes path, on the assets' file system, a read-only file that holds
// an empty ext4 file system. It is nearly all holes, so a copy is quick.
func (s *Store) FormatDisk(path string, size int64) error {
	if size < minDiskBytes || size > maxDiskBytes {
		return failure.New(ErrInvalid, "a disk of %d bytes is out of range: use 16 MiB to 4 TiB", size)
	}
	if err := s.formatDisk(path, size); err != nil {
		return fmt.Errorf("format a scratch disk: %w", s.withDiskFix(err))
	}
	return nil
}

func (s *Store) formatDisk(path string, size int64) error {
	ctx := context.Background()
	work, done, err := s.work(ctx)
	if err != nil {
		return err
	}
	defer done()
	raw, compact := filepath.Join(work, "raw"), filepath.Join(work, "compact")
	if err := os.WriteFile(raw, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(raw, size); err != nil {
		return err
	}
	// A hole reads as zeros, so the journal needs no wiping. The inode tables are
	// marked as wiped, or each guest's kernel would write them all.
	t := tool.New(ctx, "mkfs.ext4", "-q", "-F", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0", "-O", diskFeatures,
		"-E", "lazy_itable_init=0,lazy_journal_init=1,num_backup_sb=0,root_owner=0:0", raw)
	if err := t.Run(); err != nil {
		return err
	}
	if err := sparse.Compact(compact, raw); err != nil {
		return err
	}
	return publish(compact, path, 0o444)
}

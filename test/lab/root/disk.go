package root

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"
)

const diskSize = "64G"

// MakeDisk has, for each type of file system, what makes a sparse disk that holds a tree.
var MakeDisk = map[string]func(ctx context.Context, disk, tree string) error{"ext4": MakeExt4, "xfs": makeXFS}

// MakeExt4 needs no loop device.
func MakeExt4(ctx context.Context, disk, tree string) error {
	if out, err := exec.CommandContext(ctx, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum,^resize_inode,sparse_super2",
		"-N", "262144", "-E", "lazy_itable_init=1,nodiscard", "-d", tree, disk, diskSize).CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs (from e2fsprogs): %w: %s", err, out)
	}
	return nil
}

// makeXFS mounts the disk to fill it, since mkfs.xfs cannot copy a sparse file.
func makeXFS(ctx context.Context, disk, tree string) error {
	cmd := exec.CommandContext(ctx, "sh", "-ec", `
		mkfs.xfs -q -m reflink=1 -d file,size=$2 "$0"
		mkdir "$0.mount"
		mount -o loop "$0" "$0.mount"
		cp -a "$1/." "$0.mount"
		umount "$0.mount"`, disk, tree, diskSize)
	// However it ends, the mount ends with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make an XFS disk, which needs xfsprogs and a loop device (-ext4 needs neither): %w: %s", err, out)
	}
	return nil
}

// Package squashfs turns a tar stream into a read-only root.
package squashfs

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"

	"glovebox/internal/tool"
)

// Make makes a squashfs of the tar stream that produce writes. Equal streams
// give equal files. LZ4 without fragments costs a guest least to read: a small
// file is one short read, not a shared block to decompress.
func Make(ctx context.Context, out string, produce func(io.Writer) error) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	t := tool.New(ctx, "mksquashfs", "-", out, "-tar", "-noappend", "-comp", "lz4", "-no-fragments", "-noI", "-mem", "256M",
		"-mkfs-time", "0", "-root-mode", "755", "-root-uid", "0", "-root-gid", "0",
		"-exit-on-error", "-quiet", "-no-progress")
	if confusesDuplicates(ctx) {
		t.Args = append(t.Args, "-no-duplicates")
	}
	t.Stdin = r
	done := make(chan error, 1)
	go func() {
		defer r.Close()
		done <- t.Run()
	}()
	produced := produce(w)
	w.Close()
	squashed := <-done
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case produced == nil && squashed == nil:
		return clearRootTime(out)
	case produced == nil, squashed != nil && (errors.Is(produced, syscall.EPIPE) || errors.Is(squashed, syscall.ENOSPC)):
		return squashed
	}
	return produced
}

// confusesDuplicates reports whether mksquashfs is 4.5, which gives a file the
// size of another that differs only in how many zeros end it. 4.5.1 does not.
func confusesDuplicates(ctx context.Context) bool {
	version := tool.New(ctx, "mksquashfs", "-version")
	return version.Run() == nil && strings.Contains(version.Log.String(), "version 4.5 ")
}

// clearRootTime zeroes the time of the root directory, which mksquashfs 4.5 takes
// from the clock whatever it is told. The inodes must be uncompressed (-noI).
func clearRootTime(path string) error {
	const (
		rootInodeAt, inodeTableAt = 32, 64 // in the superblock
		blockHeader, blockData    = 2, 8192
		timeAt, timeSize          = 8, 4 // in an inode
	)
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	var super [96]byte
	_, err = f.ReadAt(super[:], 0)
	root := int64(binary.LittleEndian.Uint64(super[rootInodeAt:]))
	block := int64(binary.LittleEndian.Uint64(super[inodeTableAt:])) + root>>16
	// An inode may continue in the next block, past that block's header.
	for i := int64(0); err == nil && i < timeSize; i++ {
		at := root&0xffff + timeAt + i
		_, err = f.WriteAt([]byte{0}, block+at+(1+at/blockData)*blockHeader)
	}
	return errors.Join(err, f.Close())
}

package oci

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"glovebox/images/internal/failure"
	"glovebox/images/internal/squashfs"
)

// layer is a tar stream that can be read more than once.
type layer struct {
	data *io.SectionReader
	// diffID, if not empty, is the digest that the unpacked stream must have.
	diffID string
	// literal marks a whole root: plain tar, in which no name is a whiteout.
	literal bool
}

// flatten writes one tar stream with what layers leave when stacked. It reads
// them twice: for their names, and then for the contents that survive. Nothing
// is written before every layer has been checked, and the output is canonical:
// clean relative names, each once, after its parent directory.
func flatten(ctx context.Context, layers []layer, o Options, out io.Writer) error {
	t := newTree(o.Limits)
	for i, l := range layers {
		step := fmt.Sprintf("checking layer %d of %d", i+1, len(layers))
		if err := l.scan(ctx, o, step, func(h *tar.Header, entry int, _ io.Reader) error {
			if err := t.charge(1, len(h.Name)+len(h.Linkname)); err != nil || h.Typeflag == tar.TypeXGlobalHeader {
				return err
			}
			if !l.literal {
				if done, err := t.whiteout(h, i+1); done || err != nil {
					return err
				}
			}
			return t.add(h, position{i + 1, entry})
		}); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	buffered := bufio.NewWriterSize(out, 256<<10)
	e := emitter{w: tar.NewWriter(buffered), pending: map[position]*inode{}, needed: map[int]bool{}}
	if err := e.walk(t.root, ""); err != nil {
		return err
	}
	if e.written == 0 && len(e.pending) == 0 {
		return failure.New(failure.ErrInvalid, "the image holds no files")
	}
	for i, l := range layers {
		if !e.needed[i+1] {
			continue
		}
		step := fmt.Sprintf("storing layer %d of %d", i+1, len(layers))
		if err := l.scan(ctx, o, step, func(h *tar.Header, entry int, content io.Reader) error {
			return e.content(position{i + 1, entry}, content)
		}); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	if len(e.pending) > 0 {
		return failure.New(failure.ErrInvalid, "a layer changed while it was being read")
	}
	return errors.Join(e.w.Close(), buffered.Flush())
}

// scan calls fn for each entry, then checks the stream's digest.
func (l layer) scan(ctx context.Context, o Options, step string, fn func(h *tar.Header, entry int, content io.Reader) error) error {
	r := o.meter(ctx, io.NewSectionReader(l.data, 0, l.data.Size()), step, l.data.Size())
	if l.literal {
		r = bufio.NewReaderSize(r, 256<<10)
	} else {
		unpacked, err := unpack(r)
		if err != nil {
			return damaged(err)
		}
		defer unpacked.Close()
		r = unpacked
	}
	sum := sha256.New()
	r = io.TeeReader(o.bounded(r), sum)
	files := tar.NewReader(r)
	for entry := 0; ctx.Err() == nil; entry++ {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return damaged(err)
		}
		if err := fn(h, entry, files); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, r); err != nil {
		return damaged(err)
	}
	return checkDigest("its unpacked content", sum.Sum(nil), l.diffID)
}

func checkDigest(what string, sum []byte, want string) error {
	if got := fmt.Sprintf("sha256:%x", sum); want != "" && got != want {
		return failure.New(failure.ErrInvalid, "bad digest: %s is %s, and the image says %.80s; get a fresh copy", what, got, want)
	}
	return nil
}

// damaged blames the input for a read error that is not ours.
func damaged(err error) error {
	for _, ours := range []error{failure.ErrTooLarge, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, ours) {
			return err
		}
	}
	return failure.New(failure.ErrInvalid, "it is damaged, or is not tar that is plain or packed with gzip or zstd (%w)", err)
}

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

func isPacked(start []byte) bool {
	return bytes.HasPrefix(start, gzipMagic) || bytes.HasPrefix(start, zstdMagic)
}

// unpack undoes gzip or zstd, going by the content and not by any label.
func unpack(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	magic, err := buffered.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch {
	case bytes.HasPrefix(magic, gzipMagic):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, zstdMagic):
		z, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return z.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// emitter writes a finished tree as tar.
type emitter struct {
	w *tar.Writer
	// pending are the files whose contents are still to come, and needed their layers.
	pending map[position]*inode
	needed  map[int]bool
	written int
}

// walk writes everything that has no content.
func (e *emitter) walk(dir *node, prefix string) error {
	for _, name := range slices.Sorted(maps.Keys(dir.children)) {
		n, path := dir.children[name], prefix+name
		var err error
		switch {
		case n.size > 0:
			n.paths = append(n.paths, path)
			e.pending[n.from], e.needed[n.from.layer] = n.inode, true
		case n.paths != nil:
			err = e.link(n.inode, path)
		case n.kind == tar.TypeDir:
			if err = e.header(n.inode, path); err == nil {
				err = e.walk(n, path+"/")
			}
		default:
			n.paths = []string{path}
			err = e.header(n.inode, path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *emitter) content(at position, r io.Reader) error {
	file := e.pending[at]
	if file == nil {
		return nil
	}
	delete(e.pending, at)
	if err := e.header(file, file.paths[0]); err != nil {
		return err
	}
	if _, err := io.CopyN(e.w, r, file.size); err != nil {
		return err
	}
	for _, path := range file.paths[1:] {
		if err := e.link(file, path); err != nil {
			return err
		}
	}
	return nil
}

func (e *emitter) header(file *inode, path string) error {
	e.written++
	return squashfs.WriteHeader(e.w, &tar.Header{
		Typeflag: file.kind, Name: path, Linkname: file.target, Size: file.size, Mode: file.mode,
		Uid: file.uid, Gid: file.gid, ModTime: time.Unix(file.mtime, 0), PAXRecords: file.xattrs,
	})
}

func (e *emitter) link(file *inode, path string) error {
	return e.header(&inode{kind: tar.TypeLink, target: file.paths[0], mode: file.mode, uid: file.uid, gid: file.gid, mtime: file.mtime}, path)
}

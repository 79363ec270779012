package qemu

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"glovebox/jailer/snapshot"
)

// QEMU saves every page of a clone, though nearly all are still its template's.
// Loading them would take longer than the rest of a restore, and would give each
// fork a copy. So the pages that the restored VM will have anyway are left out.
//
// The rest change little from one snapshot to the next, but move within the stream.
// So they are stored apart, each at its own offset, where snapshots can share them.

// From QEMU's migration stream, version 3.
const (
	streamMagic = "QEVM\x00\x00\x00\x03"

	sectionStart  = 0x01
	sectionPart   = 0x02
	sectionEnd    = 0x03
	sectionConfig = 0x07
	sectionFooter = 0x7e

	// A record in the section "ram" starts with an offset, with these in its low bits.
	recordFilled    = 0x02
	recordBlocks    = 0x04
	recordPage      = 0x08
	recordLast      = 0x10
	recordSameBlock = 0x20

	// ramName is that section's, and the block's that holds the guest's memory.
	ramName = "ram"
)

// errForeign ends the part of a stream that delta understands.
var errForeign = errors.New("not a part of the memory")

// delta copies a migration stream, which is untrusted.
type delta struct {
	in  *bufio.Reader
	out *bufio.Writer
	// pending is what was read and is yet to be written or dropped.
	pending []byte
	block   string
	size    int64
	// next is the offset after the last page that was written. A page before it
	// is foreign, so no page is written twice, and no later version is dropped.
	next int64
	// edit gets each record of the guest's memory, with its header pending and its
	// content, of size bytes, still to come.
	edit func(offset int64, size int, named bool) error
}

func newDelta(dst io.Writer, src io.Reader, size int64) *delta {
	return &delta{in: bufio.NewReaderSize(src, 256<<10), out: bufio.NewWriterSize(dst, 256<<10), size: size}
}

// copyDelta copies a stream without the pages that equal those of base, a
// memory of size bytes. A nil base is all zeros. If put is set, the content of
// the other pages goes there, in ascending order, and only their headers to dst.
func copyDelta(dst io.Writer, src io.Reader, base io.ReaderAt, size int64, put func(offset int64, page []byte) error) error {
	d, olds := newDelta(dst, src, size), &basePages{from: base}
	d.edit = func(offset int64, size int, named bool) error {
		content, err := d.read(size)
		if err != nil {
			return err
		}
		if size == 1 && content[0] == 0 {
			content = zeroPage[:]
		}
		switch old, err := olds.page(offset); {
		case err != nil:
			return err
		// A record that names its block stays, since those after it rely on the name.
		case !named && bytes.Equal(content, old):
			d.pending = d.pending[:0]
		case put != nil && size == snapshot.PageSize:
			d.pending = d.pending[:len(d.pending)-size]
			return put(offset, content)
		}
		return nil
	}
	return d.copy()
}

// joinDelta puts back into a stream the pages that copyDelta took out of it.
func joinDelta(dst io.Writer, src io.Reader, pages io.ReaderAt, size int64) error {
	d := newDelta(dst, src, size)
	d.edit = func(offset int64, size int, _ bool) (err error) {
		if size == snapshot.PageSize {
			_, err = pages.ReadAt(d.grow(size), offset)
		} else {
			_, err = d.read(size)
		}
		return err
	}
	return d.copy()
}

// copy copies everything from the first byte that it does not know, which is always correct.
func (d *delta) copy() error {
	if err := d.sections(); !errors.Is(err, errForeign) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	if err := d.keep(); err != nil {
		return err
	}
	if _, err := d.in.WriteTo(d.out); err != nil {
		return err
	}
	return d.out.Flush()
}

// grow returns n more pending bytes to fill.
func (d *delta) grow(n int) []byte {
	d.pending = append(d.pending, make([]byte, n)...)
	return d.pending[len(d.pending)-n:]
}

func (d *delta) read(n int) ([]byte, error) {
	at := len(d.pending)
	got, err := io.ReadFull(d.in, d.grow(n))
	d.pending = d.pending[:at+got]
	return d.pending[at:], err
}

// number reads a big-endian integer of n bytes.
func (d *delta) number(n int) (uint64, error) {
	b, err := d.read(n)
	var wide [8]byte
	copy(wide[8-n:], b)
	return binary.BigEndian.Uint64(wide[:]), err
}

// text reads a string after its length, which has n bytes.
func (d *delta) text(n int) (string, error) {
	size, err := d.number(n)
	if err != nil {
		return "", err
	}
	if size > snapshot.PageSize {
		return "", errForeign
	}
	b, err := d.read(int(size))
	return string(b), err
}

func (d *delta) keep() error {
	_, err := d.out.Write(d.pending)
	d.pending = d.pending[:0]
	return err
}

// sections always ends with an error: at best errForeign, at the devices' state.
func (d *delta) sections() error {
	if magic, err := d.read(len(streamMagic)); err != nil {
		return err
	} else if string(magic) != streamMagic {
		return errForeign
	}
	for {
		kind, err := d.number(1)
		if err == nil {
			err = d.section(kind)
		}
		if err == nil {
			err = d.keep()
		}
		if err != nil {
			return err
		}
	}
}

// section takes every part for the memory's, since no other gets past its start.
func (d *delta) section(kind uint64) error {
	switch kind {
	case sectionConfig:
		_, err := d.text(4)
		return err
	case sectionStart, sectionPart, sectionEnd, sectionFooter:
	default:
		return errForeign
	}
	if _, err := d.read(4); err != nil || kind == sectionFooter {
		return err
	}
	if kind == sectionStart {
		if name, err := d.text(1); err != nil {
			return err
		} else if name != ramName {
			return errForeign
		}
		if _, err := d.read(8); err != nil {
			return err
		}
	}
	for {
		if err := d.keep(); err != nil {
			return err
		}
		header, err := d.number(8)
		if err != nil {
			return err
		}
		switch offset, flags := header&^(snapshot.PageSize-1), header&(snapshot.PageSize-1); {
		case flags == recordLast:
			return nil
		case flags == recordBlocks:
			err = d.blocks(offset)
		case flags&^recordSameBlock == recordPage, flags&^recordSameBlock == recordFilled:
			err = d.page(offset, flags)
		default:
			err = errForeign
		}
		if err != nil {
			return err
		}
	}
}

// blocks reads the names and sizes of the blocks, which add up to total.
func (d *delta) blocks(total uint64) error {
	for total > 0 {
		if _, err := d.text(1); err != nil {
			return err
		}
		size, err := d.number(8)
		if err != nil {
			return err
		}
		if size == 0 || size > total {
			return errForeign
		}
		total -= size
		if err := d.keep(); err != nil {
			return err
		}
	}
	return nil
}

func (d *delta) page(offset, flags uint64) (err error) {
	named := flags&recordSameBlock == 0
	if named {
		if d.block, err = d.text(1); err != nil {
			return err
		}
	}
	size := snapshot.PageSize
	if flags&recordFilled != 0 {
		size = 1
	}
	if d.block != ramName || offset >= uint64(d.size) {
		_, err := d.read(size)
		return err
	}
	if int64(offset) < d.next {
		return errForeign
	}
	if err = d.edit(int64(offset), size, named); len(d.pending) > 0 {
		d.next = int64(offset) + snapshot.PageSize
	}
	return err
}

// basePages reads ahead, since pages arrive in order.
type basePages struct {
	from  io.ReaderAt
	start int64
	ahead []byte
	buf   [64 * snapshot.PageSize]byte
}

func (b *basePages) page(offset int64) ([]byte, error) {
	if b.from == nil {
		return zeroPage[:], nil
	}
	if offset < b.start || offset+snapshot.PageSize > b.start+int64(len(b.ahead)) {
		n, err := b.from.ReadAt(b.buf[:], offset)
		if n < snapshot.PageSize {
			return nil, fmt.Errorf("read the template's memory: %w", err)
		}
		b.start, b.ahead = offset, b.buf[:n]
	}
	return b.ahead[offset-b.start:][:snapshot.PageSize], nil
}

var zeroPage [snapshot.PageSize]byte

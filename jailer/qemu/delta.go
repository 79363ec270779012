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
	base    basePages
	// kept has the pages that were written, whose later versions must be too.
	kept []bool
}

// copyDelta copies a stream without the pages that equal those of base, a
// memory of size bytes. A nil base is all zeros. From the first byte that it
// does not know, it copies everything, which is always correct.
func copyDelta(dst io.Writer, src io.Reader, base io.ReaderAt, size int64) error {
	d := &delta{
		in: bufio.NewReaderSize(src, 256<<10), out: bufio.NewWriterSize(dst, 256<<10),
		base: basePages{from: base}, kept: make([]bool, size/snapshot.PageSize),
	}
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

func (d *delta) read(n int) ([]byte, error) {
	at := len(d.pending)
	d.pending = append(d.pending, make([]byte, n)...)
	got, err := io.ReadFull(d.in, d.pending[at:])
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
	// A record that names its block stays, since those after it rely on the name.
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
	content, err := d.read(size)
	index := offset / snapshot.PageSize
	if err != nil || d.block != ramName || index >= uint64(len(d.kept)) {
		return err
	}
	if size == 1 && content[0] == 0 {
		content = zeroPage[:]
	}
	old, err := d.base.page(int64(offset))
	if err != nil {
		return err
	}
	if d.kept[index] = d.kept[index] || named || !bytes.Equal(content, old); !d.kept[index] {
		d.pending = d.pending[:0]
	}
	return nil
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

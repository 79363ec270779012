package qemu

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"glovebox/internal/must"
	"glovebox/jailer/snapshot"
)

func ramRecord(page int, flags uint64, block string, content []byte) []byte {
	b := binary.BigEndian.AppendUint64(nil, uint64(page*snapshot.PageSize)|flags)
	if block != "" {
		b = append(append(b, byte(len(block))), block...)
	}
	return append(b, content...)
}

// deltaCase returns a memory, a stream, and that stream without the memory's pages.
func deltaCase() (base, whole, thin []byte) {
	ones, twos := bytes.Repeat([]byte{1}, snapshot.PageSize), bytes.Repeat([]byte{2}, snapshot.PageSize)
	base = slices.Concat(ones, ones, zeroPage[:], ones, zeroPage[:], ones)
	const page, filled = recordPage | recordSameBlock, recordFilled | recordSameBlock
	for _, part := range []struct {
		stays bool
		data  []byte
	}{
		{true, []byte(streamMagic + "\x07\x00\x00\x00\x07microvm" + "\x01\x00\x00\x00\x02\x03ram\x00\x00\x00\x00\x00\x00\x00\x04")},
		{true, ramRecord(6, recordBlocks, ramName, binary.BigEndian.AppendUint64(nil, 6*snapshot.PageSize))},
		{true, ramRecord(0, recordLast, "", []byte("\x7e\x00\x00\x00\x02"+"\x02\x00\x00\x00\x02"))},
		{true, ramRecord(0, recordPage, ramName, ones)}, // it names the block
		{false, ramRecord(1, page, "", ones)},
		{false, ramRecord(2, filled, "", []byte{0})},
		{true, ramRecord(3, filled, "", []byte{0})}, // the guest cleared it
		{true, ramRecord(4, filled, "", []byte{9})},
		{true, ramRecord(5, page, "", twos)},
		{true, ramRecord(5, page, "", ones)}, // it undoes the one before
		{true, ramRecord(6, page, "", ones)}, // beyond the memory
		{true, ramRecord(0, recordPage, "bios", ones)},
		{true, ramRecord(1, page, "", ones)},
		{true, ramRecord(0, recordLast, "", []byte("\x7e\x00\x00\x00\x02"+"\x04devices"))},
		{true, ramRecord(1, page, "", ones)},
	} {
		if whole = append(whole, part.data...); part.stays {
			thin = append(thin, part.data...)
		}
	}
	return base, whole, thin
}

func TestDeltaDropsOnlyWhatTheBaseHas(t *testing.T) {
	base, whole, thin := deltaCase()
	var out bytes.Buffer
	if err := copyDelta(&out, bytes.NewReader(whole), bytes.NewReader(base), int64(len(base)), nil); err != nil || !bytes.Equal(out.Bytes(), thin) {
		t.Errorf("got %d bytes (%v), want %d", out.Len(), err, len(thin))
	}
}

// splitAndJoin returns what a restore reads of a stream whose pages are stored apart, and what is stored beside them.
func splitAndJoin(t *testing.T, stream, base []byte) (joined, headers []byte) {
	var state, out bytes.Buffer
	pages, size := make([]byte, len(base)), int64(len(base))
	must.Do(t, copyDelta(&state, bytes.NewReader(stream), bytes.NewReader(base), size, func(offset int64, page []byte) error {
		copy(pages[offset:], page)
		return nil
	}))
	must.Do(t, joinDelta(&out, bytes.NewReader(state.Bytes()), bytes.NewReader(pages), size))
	return out.Bytes(), state.Bytes()
}

func TestPagesAreStoredApart(t *testing.T) {
	base, whole, thin := deltaCase()
	if joined, headers := splitAndJoin(t, whole, base); !bytes.Equal(joined, thin) || len(headers) != len(thin)-2*snapshot.PageSize {
		t.Errorf("%d bytes became %d, and then %d", len(thin), len(headers), len(joined))
	}
}

// Whatever a VMM sends, the copy ends, is no longer, and has nothing more to drop.
func FuzzDelta(f *testing.F) {
	base, whole, _ := deltaCase()
	for _, size := range []int{0, 5, 40, 100, 5000, len(whole)} {
		f.Add(whole[:size])
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var once, twice bytes.Buffer
		if err := copyDelta(&once, bytes.NewReader(stream), bytes.NewReader(base), int64(len(base)), nil); err != nil || once.Len() > len(stream) {
			t.Fatalf("%d bytes became %d: %v", len(stream), once.Len(), err)
		}
		if err := copyDelta(&twice, bytes.NewReader(once.Bytes()), bytes.NewReader(base), int64(len(base)), nil); err != nil || !bytes.Equal(once.Bytes(), twice.Bytes()) {
			t.Fatalf("%d bytes became %d, and then %d: %v", len(stream), once.Len(), twice.Len(), err)
		}
		// A stream that ends within a page gets a whole one.
		if joined, _ := splitAndJoin(t, stream, base); !bytes.Equal(joined, once.Bytes()) && len(joined) != once.Len()+snapshot.PageSize {
			t.Fatalf("%d bytes came back as %d", once.Len(), len(joined))
		}
	})
}

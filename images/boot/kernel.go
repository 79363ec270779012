// Package boot reads kernels and their modules, and writes an initramfs.
package boot

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// MaxKernelBytes bounds a kernel or a module, unpacked.
const MaxKernelBytes = 1 << 30

// KernelELF returns an x86-64 ELF kernel as it is, or the one inside a bzImage.
// The offsets are those of the x86 boot protocol, 2.08 and later.
func KernelELF(data []byte) ([]byte, error) {
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		le := binary.LittleEndian
		if len(data) < 0x250 || string(data[0x202:0x206]) != "HdrS" || le.Uint16(data[0x206:]) < 0x208 {
			return nil, errors.New("it is neither an ELF kernel nor a bzImage")
		}
		sectors := int(data[0x1f1])
		if sectors == 0 {
			sectors = 4
		}
		start, length := (sectors+1)*512+int(le.Uint32(data[0x248:])), int(le.Uint32(data[0x24c:]))
		if length < 8 || start+length > len(data) {
			return nil, errors.New("the bzImage is cut short")
		}
		// The payload ends with its unpacked size, which only gzip counts as its own.
		payload := data[start : start+length]
		size := int64(le.Uint32(payload[length-4:]))
		if !bytes.HasPrefix(payload, gzipMagic) {
			payload = payload[:length-4]
		}
		var err error
		if data, err = inflate(payload, min(size, MaxKernelBytes)); err != nil {
			return nil, fmt.Errorf("the bzImage's payload: %w", err)
		}
	}
	if len(data) < 20 || !bytes.HasPrefix(data, []byte(elf.ELFMAG)) || elf.Machine(binary.LittleEndian.Uint16(data[18:])) != elf.EM_X86_64 {
		return nil, errors.New("it is not an x86-64 kernel that is plain or packed with gzip, xz or zstd")
	}
	return data, nil
}

var (
	gzipMagic = []byte{0x1f, 0x8b}
	xzMagic   = []byte("\xfd7zXZ\x00")
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// inflate undoes gzip, xz or zstd, and returns anything else as it is.
func inflate(data []byte, limit int64) (_ []byte, err error) {
	var r io.Reader = bytes.NewReader(data)
	switch {
	case bytes.HasPrefix(data, gzipMagic):
		r, err = gzip.NewReader(r)
	case bytes.HasPrefix(data, xzMagic):
		r, err = xz.NewReader(r)
	case bytes.HasPrefix(data, zstdMagic):
		var z *zstd.Decoder
		if z, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1)); err == nil {
			defer z.Close()
		}
		r = z
	default:
		return data, nil
	}
	if err != nil {
		return nil, err
	}
	out, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(out)) > limit {
		err = fmt.Errorf("it unpacks to more than %d bytes", limit)
	}
	return out, err
}

var bannerPattern = regexp.MustCompile(`^Linux version ([0-9][!-~]{0,63}) `)

// KernelRelease finds `uname -r` in an ELF kernel, or returns "unknown".
func KernelRelease(image []byte) string {
	for {
		i := bytes.Index(image, []byte("Linux version "))
		if i < 0 {
			return "unknown"
		}
		if m := bannerPattern.FindSubmatch(image[i:]); m != nil {
			return string(m[1])
		}
		image = image[i+1:]
	}
}

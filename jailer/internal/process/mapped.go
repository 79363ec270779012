package process

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
)

const (
	pageSize = 4096
	// maxMaps bounds what is read of a process's list of mappings.
	maxMaps = 1 << 20
	// presentFilePage has the bits of a pagemap entry for a page that is mapped, and still the file's.
	presentFilePage = 1<<63 | 1<<61
)

// PagesRead yields the offset of each page that the process has mapped, and not
// written, of a private mapping of the file with this name. It looks at no more
// than size bytes of mappings, and ends early at any failure.
func (p *Process) PagesRead(name string, size int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", p.PID))
		if err != nil {
			return
		}
		defer maps.Close()
		pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", p.PID))
		if err != nil {
			return
		}
		defer pagemap.Close()
		entries := make([]byte, 8*4096)
		for lines := bufio.NewScanner(io.LimitReader(maps, maxMaps)); lines.Scan(); {
			if !strings.HasSuffix(lines.Text(), "/"+name) {
				continue
			}
			var start, end, offset int64
			if _, err := fmt.Sscanf(lines.Text(), "%x-%x rw-p %x", &start, &end, &offset); err != nil {
				continue
			}
			for start < end && size > 0 {
				n, err := pagemap.ReadAt(entries[:min(int64(len(entries)), (end-start)/pageSize*8)], start/pageSize*8)
				if err != nil {
					return
				}
				for at := 0; at < n; at, start, offset, size = at+8, start+pageSize, offset+pageSize, size-pageSize {
					if binary.NativeEndian.Uint64(entries[at:])&presentFilePage == presentFilePage && !yield(offset) {
						return
					}
				}
			}
		}
	}
}

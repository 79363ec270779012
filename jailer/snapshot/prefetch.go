package snapshot

import (
	"os"

	"golang.org/x/sys/unix"
)

// A memory file that is made of reflinks starts with no page cache. Left alone, a
// restored guest would wait for the disk hundreds of times before its first command.

// MaxInUse bounds a manifest's InUse, at twice what a kernel and an agent need.
const MaxInUse = 64 << 20 / BlockSize

// Prefetch asks for the blocks of memory that were in use, and does not wait for them.
func (s *Snapshot) Prefetch() {
	if len(s.InUse) == 0 {
		return
	}
	go func() {
		f, err := os.Open(s.Path(MemoryName))
		if err != nil {
			return // the restore reports it
		}
		defer f.Close()
		for rest := s.InUse; len(rest) > 0; {
			// Neighbours go in pairs, since Linux may ignore advice past 128 KiB.
			n := 1
			if len(rest) > 1 && rest[1] == rest[0]+1 {
				n = 2
			}
			_ = unix.Fadvise(int(f.Fd()), int64(rest[0])*BlockSize, int64(n)*BlockSize, unix.FADV_WILLNEED)
			rest = rest[n:]
		}
	}()
}

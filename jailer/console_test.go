package jailer

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFailedWriteIsSeenOnTheConsole(t *testing.T) {
	const logged = "[vm:main] Failed to execute Out virtio block request: FileEngine(Sync(Transfer(IOError(Os { code: "
	for _, c := range []struct {
		driver driver
		line   string
		want   bool
	}{
		{firecracker{}, logged + `28, kind: StorageFull, message: "No space left on device" }))))`, true},
		{firecracker{}, logged + `9, kind: Uncategorized, message: "Bad file descriptor" }))))`, false},
		{qemu{}, "I/O error, dev vdb, sector 4096 op 0x1:(WRITE) flags 0x800", true},
		{qemu{}, "I/O error, dev vda, sector 0 op 0x1:(WRITE) flags 0x800", false},
	} {
		v := must((&vmm{driver: c.driver, host: Host{JailDir: t.TempDir()}}).newVM(Spec{ID: "vm"}))(t)
		console := must(createConsole(filepath.Join(t.TempDir(), consoleName), v.scanConsole))(t)
		w := must(console.writer(unix.O_WRONLY))(t)
		// The line comes in two reads, and more than the tail holds comes after it.
		for _, part := range []string{c.line[:20], c.line[20:] + strings.Repeat("x", consoleTail+1)} {
			must(w.WriteString(part))(t)
			console.flush()
		}
		w.Close()
		console.close()
		if seen := v.writeFailed.Err() != nil; seen != c.want {
			t.Errorf("%q: seen is %v", c.line, seen)
		}
	}
}

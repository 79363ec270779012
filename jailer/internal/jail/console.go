package jail

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	consoleTail = 32 << 10
	// readDelay follows each read. A UART writes one byte at a time, and a guest
	// must not be able to wake this process for each.
	readDelay = 20 * time.Millisecond
	pipeSize  = 64 << 10
	// scanOverlap is the longest line that a scan sees whole across two reads.
	scanOverlap = 512
)

// console keeps the tail of a FIFO that is the VMM's output. The FIFO has a name
// so that another process can take over reading, and it takes no disk space
// however much is written while none does.
type console struct {
	file *os.File
	raw  syscall.RawConn
	stop chan struct{}
	// scan sees all of the output, some of it twice.
	scan func([]byte)

	mu   sync.Mutex // orders reads, and guards text
	text []byte
}

func createConsole(path string, scan func([]byte)) (*console, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	return openConsole(path, scan)
}

func openConsole(path string, scan func([]byte)) (*console, error) {
	// Opened for writing too, it never reads as ended.
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	raw, err := f.SyscallConn()
	if err != nil {
		f.Close()
		return nil, err
	}
	c := &console{file: f, raw: raw, stop: make(chan struct{}), scan: scan}
	go func() {
		for raw.Read(c.drain) == nil {
			select {
			case <-c.stop:
			case <-time.After(readDelay):
			}
		}
	}()
	return c, nil
}

var consoleBuffers = sync.Pool{New: func() any { return new([pipeSize]byte) }}

// drain empties the FIFO without waiting, and reports whether it held anything.
func (c *console) drain(fd uintptr) bool {
	buf := consoleBuffers.Get().(*[pipeSize]byte)
	defer consoleBuffers.Put(buf)
	c.mu.Lock()
	defer c.mu.Unlock()
	n, _ := unix.Read(int(fd), buf[:])
	if n <= 0 {
		return false
	}
	c.text = append(c.text, buf[:n]...)
	c.scan(c.text[max(0, len(c.text)-n-scanOverlap):])
	if extra := len(c.text) - consoleTail; extra > 0 {
		c.text = append(c.text[:0], c.text[extra:]...)
	}
	return true
}

// flush reads what has been written so far.
func (c *console) flush() {
	_ = c.raw.Control(func(fd uintptr) { c.drain(fd) }) // fails once closed
}

func (c *console) tail() []byte {
	c.flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Clone(c.text)
}

// writer opens the VMM's end.
func (c *console) writer(flags int) (*os.File, error) {
	fd, err := unix.Open(c.file.Name(), flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", c.file.Name(), err)
	}
	return os.NewFile(uintptr(fd), c.file.Name()), nil
}

func (c *console) close() {
	c.file.Close()
	close(c.stop)
}

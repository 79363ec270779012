package process

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxIdleGroups = 4
	// A killed process can be stuck in the kernel. Its parent's exit is reported anyway.
	killTimeout = 10 * time.Second
)

// Cgroups gives each process a cgroup (version 2) of its own, which is what makes
// its descendants findable however they detach.
type Cgroups struct {
	dir     string
	maxPids int

	// mu also guards every cgroup's fields.
	mu     sync.Mutex
	serial int
	// idle are empty and reused, since making one costs more than running `true`.
	idle []*cgroup
	// lingering hold descendants of a process that has ended, oldest check first.
	lingering []*cgroup
	byOwner   map[string]*cgroup
}

// NewCgroups makes its cgroups in dir, each limited to maxPids tasks.
func NewCgroups(dir string, maxPids int) *Cgroups {
	return &Cgroups{dir: dir, maxPids: maxPids, byOwner: map[string]*cgroup{}}
}

type cgroup struct {
	path, owner        string
	fd, events, memory int
	oomKills           int
	// killed is never reused: some kernels kill what is later cloned into it.
	killed bool
}

// acquire returns the descriptor of an empty cgroup for the process id.
func (c *Cgroups) acquire(id string) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var g *cgroup
	if n := len(c.idle); n > 0 {
		g, c.idle = c.idle[n-1], c.idle[:n-1]
	} else {
		var err error
		if g, err = c.create(); err != nil {
			return -1, fmt.Errorf("make a cgroup: %w", err)
		}
	}
	g.owner, c.byOwner[id] = id, g
	return g.fd, nil
}

func (c *Cgroups) create() (*cgroup, error) {
	c.serial++
	g := &cgroup{path: filepath.Join(c.dir, strconv.Itoa(c.serial)), fd: -1, events: -1, memory: -1}
	err := os.Mkdir(g.path, 0o755)
	if err == nil {
		g.fd, err = unix.Open(g.path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if err == nil {
		g.events, err = unix.Openat(g.fd, "cgroup.events", unix.O_CLOEXEC, 0)
	}
	if err != nil {
		g.remove()
		return nil, err
	}
	// A kernel without these controllers still runs processes.
	g.memory, _ = unix.Openat(g.fd, "memory.events", unix.O_CLOEXEC, 0)
	_ = g.set("pids.max", strconv.Itoa(c.maxPids))
	return g, nil
}

// release follows the end of the process id, and reports whether the kernel killed
// anything in its cgroup for memory. After a kill it waits for the rest to die.
func (c *Cgroups) release(id string) (outOfMemory bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.byOwner[id]
	for deadline := time.Now().Add(killTimeout); g.killed && g.populated() && time.Now().Before(deadline); {
		c.mu.Unlock()
		time.Sleep(2 * time.Millisecond)
		c.mu.Lock()
	}
	before := g.oomKills
	g.oomKills = readCounter(g.memory, "oom_kill")
	outOfMemory = g.oomKills > before

	// Checking two for each one added keeps the list short at a constant cost.
	for range min(2, len(c.lingering)) {
		old := c.lingering[0]
		c.lingering = c.lingering[1:]
		old.oomKills = readCounter(old.memory, "oom_kill")
		c.recycle(old)
	}
	c.recycle(g)
	return outOfMemory
}

func (c *Cgroups) recycle(g *cgroup) {
	if g.populated() {
		c.lingering = append(c.lingering, g)
		return
	}
	delete(c.byOwner, g.owner)
	if g.killed || len(c.idle) == maxIdleGroups {
		g.remove()
		return
	}
	c.idle = append(c.idle, g)
}

// signal reaches the process id and its descendants, also after it has ended.
func (c *Cgroups) signal(id string, sig syscall.Signal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.byOwner[id]
	if g == nil {
		return nil
	}
	if sig == syscall.SIGKILL {
		g.killed = true
		if err := g.set("cgroup.kill", "1"); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	list, err := os.ReadFile(filepath.Join(g.path, "cgroup.procs"))
	for field := range strings.FieldsSeq(string(list)) {
		if pid, _ := strconv.Atoi(field); pid > 1 {
			_ = syscall.Kill(pid, sig)
		}
	}
	return err
}

func (g *cgroup) populated() bool { return readCounter(g.events, "populated") > 0 }

func (g *cgroup) set(name, value string) error {
	fd, err := unix.Openat(g.fd, name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	return err
}

func (g *cgroup) remove() {
	closeAll(g.fd, g.events, g.memory)
	_ = unix.Rmdir(g.path)
}

// readCounter reads one line of a cgroup's "key value" file. A missing one is zero.
func readCounter(fd int, key string) int {
	var buf [256]byte
	n, _ := unix.Pread(fd, buf[:], 0)
	for line := range bytes.Lines(buf[:max(n, 0)]) {
		if name, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" ")); string(name) == key {
			count, _ := strconv.Atoi(string(value))
			return count
		}
	}
	return 0
}

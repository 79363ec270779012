package boot

import (
	"bytes"
	"fmt"
	"path"

	"golang.org/x/sys/unix"
)

// Initramfs builds an uncompressed cpio archive in the "newc" format. Equal
// calls give equal bytes. Everything is root's, names are relative, and missing
// parent directories are added. The zero value is an empty archive.
type Initramfs struct {
	buf   bytes.Buffer
	dirs  map[string]bool
	inode int
}

// Dir adds a directory.
func (a *Initramfs) Dir(name string) {
	if name == "." || name == "/" || a.dirs[name] {
		return
	}
	if a.dirs == nil {
		a.dirs = map[string]bool{}
	}
	a.dirs[name] = true
	a.entry(name, unix.S_IFDIR|0o755, 0, 0, nil)
}

// File adds a regular file.
func (a *Initramfs) File(name string, perm uint32, data []byte) {
	a.entry(name, unix.S_IFREG|perm, 0, 0, data)
}

// Symlink adds a symbolic link.
func (a *Initramfs) Symlink(name, target string) {
	a.entry(name, unix.S_IFLNK|0o777, 0, 0, []byte(target))
}

// Console adds /dev/console, which the kernel opens for init before anything
// can be mounted, and /dev/null.
func (a *Initramfs) Console() {
	a.entry("dev/console", unix.S_IFCHR|0o600, 5, 1, nil)
	a.entry("dev/null", unix.S_IFCHR|0o666, 1, 3, nil)
}

// Modules adds modules/NN-name.ko, so that name order is load order.
func (a *Initramfs) Modules(modules []Module) {
	a.Dir("modules")
	width := max(2, len(fmt.Sprint(len(modules))))
	for i, m := range modules {
		a.File(fmt.Sprintf("modules/%0*d-%s.ko", width, i, m.Name), 0o444, m.Data)
	}
}

// Finish ends the archive and returns it.
func (a *Initramfs) Finish() []byte {
	a.entry("TRAILER!!!", 0, 0, 0, nil)
	return a.buf.Bytes()
}

func (a *Initramfs) entry(name string, mode, major, minor uint32, data []byte) {
	a.Dir(path.Dir(name))
	a.inode++
	a.buf.WriteString("070701")
	// inode, mode, uid, gid, links, time, size, its device, the device it is, name size, checksum
	for _, field := range []int{a.inode, int(mode), 0, 0, 1, 0, len(data), 0, 0, int(major), int(minor), len(name) + 1, 0} {
		fmt.Fprintf(&a.buf, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		a.buf.Write(part)
		a.buf.Write(make([]byte, -a.buf.Len()&3))
	}
}

package oci

import (
	"archive/tar"
	"path"
	"strings"
	"time"

	"glovebox/images/internal/failure"
	"glovebox/images/internal/squashfs"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	maxPathBytes     = 4095
	maxNameBytes     = squashfs.MaxNameBytes
	maxLinkHops      = 40
	maxOwners        = 60_000 // squashfs has room for 65,535 ids
	maxFolderEntries = 100_000
	maxXattrBytes    = 64 << 10
	// maxMetadataBytes bounds the memory and the time that names, link targets
	// and attributes can cost.
	maxMetadataBytes = 512 << 20
)

// position finds a file's content again: its layer, and its place there.
type position struct{ layer, entry int }

// inode is a file apart from its names. A hard link shares it, so a link keeps
// the content that it was made to when a later layer replaces the other name.
type inode struct {
	kind     byte
	mode     int64
	uid, gid int
	mtime    int64
	size     int64
	target   string
	xattrs   map[string]string
	from     position
	// paths are the names that survive, once the tree is complete.
	paths []string
}

type node struct {
	*inode
	children map[string]*node // nil unless a directory
	// touched is the last layer that wrote this node or anything below it.
	touched int
	// pruned is the last layer that cleared what lower layers left below it.
	pruned int
}

// tree is an image's root, in memory and without contents. Names from a layer
// only ever select nodes here, and never reach the host's file system.
type tree struct {
	root     *node
	limits   Limits
	entries  int
	bytes    int64
	metadata int
	owners   map[int]bool
}

func newTree(limits Limits) *tree {
	return &tree{root: impliedFolder(), limits: limits, owners: map[int]bool{}}
}

func impliedFolder() *node {
	return &node{inode: &inode{kind: tar.TypeDir, mode: 0o755}, children: map[string]*node{}}
}

func (t *tree) charge(entries, metadata int) error {
	t.entries += entries
	t.metadata += metadata
	if t.entries > t.limits.Entries {
		return failure.New(failure.ErrTooLarge, "the image has more than %d entries, the limit", t.limits.Entries)
	}
	if t.metadata > maxMetadataBytes {
		return failure.New(failure.ErrTooLarge, "the image's names, links and attributes pass %d MiB, the limit", maxMetadataBytes>>20)
	}
	return nil
}

// splitName cleans a name as a chroot would: ".." stops at the root, whose base is empty.
func splitName(name string) (dir, base string, err error) {
	if len(name) > maxPathBytes || strings.Contains(name, "\x00") {
		return "", "", failure.New(failure.ErrInvalid, "a path is longer than %d bytes or holds a NUL", maxPathBytes)
	}
	dir, base = path.Split(path.Clean("/" + name))
	return dir, base, nil
}

// directory finds a directory and the length of its real path, following symbolic
// links inside the image. For a layer above zero it makes what is missing, and
// otherwise returns nil for it.
func (t *tree) folder(dir string, layer int) (*node, int, error) {
	type step struct {
		*node
		length int
	}
	stack := []step{{t.root, 0}}
	for hops := 0; dir != ""; {
		var name string
		name, dir, _ = strings.Cut(dir, "/")
		if name == ".." && len(stack) > 1 {
			stack = stack[:len(stack)-1]
		}
		if name == "" || name == "." || name == ".." {
			continue
		}
		at := stack[len(stack)-1]
		next := at.children[name]
		if next != nil && next.kind == tar.TypeSymlink {
			if hops++; hops > maxLinkHops {
				return nil, 0, failure.New(failure.ErrInvalid, "its path goes through a loop of symbolic links")
			}
			if err := t.charge(0, len(next.target)); err != nil {
				return nil, 0, err
			}
			if path.IsAbs(next.target) {
				stack = stack[:1]
			}
			dir = next.target + "/" + dir
			continue
		}
		if next == nil || next.children == nil {
			if layer == 0 {
				return nil, 0, nil
			}
			if next != nil && next.touched == layer {
				return nil, 0, failure.New(failure.ErrInvalid, "its parent %q is not a directory", name)
			}
			next = impliedFolder()
			if err := t.charge(1, 0); err != nil {
				return nil, 0, err
			}
			if err := t.put(at.node, at.length, name, next); err != nil {
				return nil, 0, err
			}
		}
		next.touched = max(next.touched, layer)
		stack = append(stack, step{next, at.length + 1 + len(name)})
	}
	last := stack[len(stack)-1]
	return last.node, last.length, nil
}

func (t *tree) put(parent *node, parentLength int, name string, n *node) error {
	length := parentLength + 1 + len(name)
	if len(name) > maxNameBytes || length > maxPathBytes {
		return failure.New(failure.ErrInvalid, "a name is longer than %d bytes, or a path than %d", maxNameBytes, maxPathBytes)
	}
	// The clone lets go of the header that the name was cut from.
	parent.children[strings.Clone(name)] = n
	if len(parent.children) > maxFolderEntries {
		return failure.New(failure.ErrTooLarge, "one directory has more than %d entries, the limit", maxFolderEntries)
	}
	return t.charge(0, length)
}

// whiteout applies h if it is one. It hides only what lower layers wrote,
// wherever in its own layer it stands.
func (t *tree) whiteout(h *tar.Header, layer int) (bool, error) {
	dir, base, err := splitName(h.Name)
	if err != nil {
		return false, err
	}
	hidden, ok := strings.CutPrefix(base, whiteoutPrefix)
	if !ok {
		// Below such a directory, AUFS kept its own records.
		return strings.Contains(dir, "/"+whiteoutPrefix), nil
	}
	parent, _, err := t.folder(dir, 0)
	if err != nil || parent == nil {
		return true, err
	}
	if base == opaqueMarker {
		parent.prune(layer)
	} else {
		parent.hide(hidden, layer)
	}
	return true, nil
}

func (n *node) hide(name string, layer int) {
	if child := n.children[name]; child != nil && child.touched == layer {
		child.prune(layer)
	} else {
		delete(n.children, name)
	}
}

func (n *node) prune(layer int) {
	if n.pruned < layer {
		n.pruned = layer
		for name := range n.children {
			n.hide(name, layer)
		}
	}
}

// add applies one entry. Layers count from one.
func (t *tree) add(h *tar.Header, at position) error {
	dir, base, err := splitName(h.Name)
	if err != nil {
		return err
	}
	file, err := t.inodeOf(h, at)
	if err != nil {
		return err
	}
	if base == "" {
		// The root's own owner and mode are not the image's to set.
		if file == nil || file.kind != tar.TypeDir {
			return failure.New(failure.ErrInvalid, "the root must be a directory")
		}
		return nil
	}
	parent, length, err := t.folder(dir, at.layer)
	if err != nil {
		return err
	}
	if file == nil {
		delete(parent.children, base)
		return nil
	}
	n := &node{inode: file, touched: at.layer}
	if old := parent.children[base]; file.kind == tar.TypeDir && old != nil && old.children != nil {
		n.children, n.pruned = old.children, old.pruned
	} else if file.kind == tar.TypeDir {
		n.children = map[string]*node{}
	}
	return t.put(parent, length, base, n)
}

// inodeOf returns nil for a device, which is left out: the guest has its own /dev.
func (t *tree) inodeOf(h *tar.Header, at position) (*inode, error) {
	file := &inode{kind: h.Typeflag, mode: h.Mode & 0o7777, uid: h.Uid, gid: h.Gid, mtime: clampTime(h.ModTime), from: at}
	switch h.Typeflag {
	case tar.TypeChar, tar.TypeBlock:
		return nil, nil
	case tar.TypeLink:
		return t.linkTarget(h.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		file.kind, file.size = tar.TypeReg, h.Size
		if h.Size > t.limits.UnpackedBytes-t.bytes {
			return nil, t.limits.unpackedError()
		}
		t.bytes += h.Size
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPathBytes || strings.Contains(h.Linkname, "\x00") {
			return nil, failure.New(failure.ErrInvalid, "its link target is empty, longer than %d bytes, or holds a NUL", maxPathBytes)
		}
		file.target, file.mode = strings.Clone(h.Linkname), 0o777
	case tar.TypeDir, tar.TypeFifo:
	default:
		return nil, failure.New(failure.ErrInvalid, "its tar type %q is not known", h.Typeflag)
	}
	for _, id := range []int{h.Uid, h.Gid} {
		if id < 0 || id >= 1<<32-1 {
			return nil, failure.New(failure.ErrInvalid, "its owner %d is out of range", id)
		}
		if t.owners[id] = true; len(t.owners) > maxOwners {
			return nil, failure.New(failure.ErrTooLarge, "the image has more than %d owners, the limit", maxOwners)
		}
	}
	size := 0
	for key, value := range h.PAXRecords {
		if squashfs.KeepXattr(key, value, file.kind) {
			if file.xattrs == nil {
				file.xattrs = map[string]string{}
			}
			file.xattrs[strings.Clone(key)] = strings.Clone(value)
			size += len(key) + len(value) + 64
		}
	}
	if size > maxXattrBytes {
		return nil, failure.New(failure.ErrTooLarge, "its extended attributes pass %d KiB, the limit", maxXattrBytes>>10)
	}
	return file, t.charge(0, size+len(file.target))
}

func (t *tree) linkTarget(name string) (*inode, error) {
	dir, base, err := splitName(name)
	if err != nil {
		return nil, err
	}
	parent, _, err := t.folder(dir, 0)
	if err != nil {
		return nil, err
	}
	if parent == nil || parent.children[base] == nil || parent.children[base].children != nil {
		return nil, failure.New(failure.ErrInvalid, "it is a hard link to %.200q, which is not a file in the image", name)
	}
	return parent.children[base].inode, nil
}

// clampTime fits a time into squashfs's unsigned 32 bits.
func clampTime(t time.Time) int64 { return min(max(t.Unix(), 0), 1<<32-1) }

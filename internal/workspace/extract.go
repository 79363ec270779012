package workspace

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"glovebox/proto/filetar"
)

// Limits on an archive, beside its size.
const (
	maxEntries   = 2_000_000
	maxNameBytes = 256 << 20
	maxPath      = 4095
	maxDepth     = 256
	maxOmissions = 1000
	blockSize    = 4096
	// maxZeros is how much an archive may spend on holes that it spells out, as an
	// old guest agent's does.
	maxZeros = 64 << 30
)

// A Tree is a directory that was filled from a guest's archive.
type Tree struct {
	Dir string
	// Dropped lists the first entries that were refused, and the first that were lost.
	Dropped []Omission

	// full says that a file was lost because the directory's file system is full.
	full bool
}

// A file is a regular file or a symbolic link that has been saved.
type file struct {
	symlink bool
	size    int64
}

// archiveError is a fault of the stream, which another directory would not cure.
type archiveError struct{ error }

func (e archiveError) Unwrap() error { return e.error }

// boundedReader marks its errors as the archive's, and ends an endless one.
type boundedReader struct {
	r    io.Reader
	left int64
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if b.left < 0 {
		return 0, archiveError{errors.New("the archive is larger than the session's disk")}
	}
	n, err := b.r.Read(p)
	b.left -= int64(n)
	if err != nil && err != io.EOF {
		err = archiveError{err}
	}
	return n, err
}

// extractor creates every entry exclusively, in a directory that it made itself,
// so no write passes through a link, even where the file system folds case.
type extractor struct {
	*Tree
	root *os.Root
	in   *boundedReader
	// ownSettings is the Source's, or nil.
	ownSettings map[string]string
	files       map[string]file
	dirs        map[string]time.Time
	// room is what is left of the limit, counted in blocks as the guest's disk does.
	room int64
	// zeros is what is left of maxZeros.
	zeros int64
	// listed counts the omissions in Dropped, by whether they are losses.
	listed    map[bool]int
	nameBytes int
	git       gitState
}

// Extract fills the empty directory dir from a hostile tar archive, with at most
// limit bytes. After an error the directory holds what arrived, and is as safe.
func Extract(user User, dir string, archive io.Reader, limit int64) (tree *Tree, err error) {
	err = user.Do(func() error {
		tree, err = extract(dir, archive, limit, nil)
		return err
	})
	return tree, err
}

func extract(dir string, archive io.Reader, limit int64, ownSettings map[string]string) (*Tree, error) {
	tree := &Tree{Dir: dir}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return tree, err
	}
	defer root.Close()
	x := &extractor{
		Tree: tree, root: root, ownSettings: ownSettings, files: map[string]file{}, dirs: map[string]time.Time{".": {}},
		// Headers, and files that are passed over, get as much again.
		in:   &boundedReader{archive, 2*limit + 1<<20},
		room: limit, zeros: maxZeros, listed: map[bool]int{},
	}
	err = x.readAll(filetar.NewReader(x.in))
	if disarmErr := x.disarmGit(); disarmErr != nil {
		return tree, errors.Join(disarmErr, emptyDir(dir))
	}
	for name, modified := range x.dirs {
		_ = root.Chtimes(name, time.Time{}, modified)
	}
	return tree, err
}

func (x *extractor) readAll(archive *filetar.Reader) error {
	for count := 0; ; count++ {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) && !errors.As(err, new(archiveError)) {
			return nil
		}
		if err != nil {
			return archiveError{err}
		}
		x.nameBytes += len(h.Name)
		if count+len(x.dirs) > 2*maxEntries || count >= maxEntries || x.nameBytes > maxNameBytes {
			return archiveError{fmt.Errorf("the archive has more than %d entries, or %d MiB of names", maxEntries, maxNameBytes>>20)}
		}
		name := path.Clean(h.Name)
		if skipped := h.PAXRecords[filetar.RecordSkipped]; skipped != "" {
			x.discardPartial(skipped, fmt.Sprintf("it could not be read: %.200s", h.PAXRecords[filetar.RecordReason]))
		}
		if name == "." || h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		err = x.entry(name, h, archive)
		var why refusal
		switch {
		case err == nil:
		case errors.As(err, &why):
			x.drop(name, string(why), false)
		case errors.As(err, new(archiveError)), errors.Is(err, io.ErrUnexpectedEOF):
			return archiveError{err}
		case errors.Is(err, fs.ErrExist), errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, syscall.EINVAL),
			errors.Is(err, syscall.EILSEQ), errors.Is(err, syscall.EMLINK), errors.Is(err, syscall.EFBIG), errors.As(err, new(loss)):
			x.drop(name, cause(err).Error(), true)
		case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
			x.full = true
			x.drop(name, cause(err).Error(), true)
		default:
			return err
		}
	}
}

// A refusal is why one entry is dropped by design. An empty one is not reported.
type refusal string

func (r refusal) Error() string { return string(r) }

// A loss is why an entry that may be work cannot be saved.
type loss string

func (l loss) Error() string { return string(l) }

const errTooLarge = loss("it does not fit in the size of the session's disk")

func (x *extractor) drop(name, reason string, lost bool) {
	if reason != "" && x.listed[lost] < maxOmissions {
		x.listed[lost]++
		x.Dropped = append(x.Dropped, Omission{Path: strings.Clone(name[:min(len(name), maxPath)]), Reason: reason, Lost: lost})
	}
}

// discardPartial removes what arrived of a file that the guest could not read to its end.
func (x *extractor) discardPartial(name, reason string) {
	if _, ok := x.files[name]; ok && x.root.Remove(name) == nil {
		delete(x.files, name)
	}
	x.drop(name, reason, true)
}

func (x *extractor) entry(name string, h *tar.Header, contents *filetar.Reader) error {
	if !filepath.IsLocal(name) {
		return loss("its path leaves the directory")
	}
	if len(name) > maxPath || strings.Count(name, "/") >= maxDepth {
		return loss("its path is too long")
	}
	if err := x.screenGit(name, h, contents); err != nil {
		return err
	}
	if err := x.mkdir(path.Dir(name), 0o755); err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeDir:
		if err := x.mkdir(name, fs.FileMode(h.Mode).Perm()); err != nil {
			return err
		}
		x.dirs[name] = h.ModTime
		return nil
	case tar.TypeReg, tar.TypeGNUSparse:
		return x.regular(name, h, contents)
	case tar.TypeSymlink:
		return x.symlink(name, h.Linkname)
	case tar.TypeLink:
		target := path.Clean(h.Linkname)
		record, ok := x.files[target]
		if !ok || record.symlink {
			return loss("a hard link to something that is not a saved file")
		}
		if err := x.root.Link(target, name); err != nil {
			return err
		}
		x.files[name] = record
		return nil
	}
	return refusal("not a file, directory or link")
}

func (x *extractor) reserve(size int64) error {
	if size < 0 || size > x.room {
		return errTooLarge
	}
	x.room -= (size + blockSize - 1) / blockSize * blockSize
	return nil
}

func (x *extractor) mkdir(name string, mode fs.FileMode) error {
	if _, ok := x.dirs[name]; ok {
		return nil
	}
	if err := x.mkdir(path.Dir(name), 0o755); err != nil {
		return err
	}
	if _, ok := x.files[name]; ok {
		return loss("its path passes through a file or a link")
	}
	if err := x.reserve(blockSize); err != nil {
		return err
	}
	if err := x.root.Mkdir(name, mode|0o700); err != nil {
		return err
	}
	x.nameBytes += len(name)
	x.dirs[name] = time.Time{}
	return nil
}

func (x *extractor) regular(name string, h *tar.Header, contents *filetar.Reader) error {
	stored := contents.Stored()
	if stored > x.room+x.zeros {
		return errTooLarge
	}
	f, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(h.Mode).Perm()|0o400)
	if err != nil {
		return err
	}
	// What takes no room counts against x.zeros, and not against the archive's size.
	roomBefore := x.room
	x.in.left += stored
	if err = contents.CopyTo(filetar.WithoutZeros{WriterAt: limitedFile{f, x}}); err == nil {
		err = f.Truncate(h.Size)
	}
	written := min(stored, roomBefore-x.room)
	x.in.left, x.zeros = x.in.left-written, x.zeros-(stored-written)
	if err = errors.Join(err, f.Close()); err != nil {
		if x.root.Remove(name) == nil {
			x.room = roomBefore
		}
		return err
	}
	_ = x.root.Chtimes(name, time.Time{}, h.ModTime)
	x.files[name] = file{size: h.Size}
	return nil
}

// limitedFile takes the blocks that are written from the extractor's room.
type limitedFile struct {
	file *os.File
	x    *extractor
}

func (c limitedFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := c.x.reserve(offset%blockSize + int64(len(p))); err != nil {
		return 0, err
	}
	return c.file.WriteAt(p, offset)
}

// symlink keeps any target: nothing here follows a link.
func (x *extractor) symlink(name, target string) error {
	if target == "" {
		return refusal("a link to nothing")
	}
	// A short target is stored in the inode, and takes no block.
	if len(target) >= 60 {
		if err := x.reserve(blockSize); err != nil {
			return err
		}
	}
	if err := x.root.Symlink(target, name); err != nil {
		return err
	}
	x.files[name] = file{symlink: true}
	return nil
}

func emptyDir(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}

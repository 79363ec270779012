package diff

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/gitpath"
	"glovebox/proto/filetar"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

const (
	// maxFiles and maxNameBytes bound the baseline's files and the candidates together.
	maxFiles     = 1_000_000
	maxNameBytes = 128 << 20
	maxPath      = 4095
	maxDepth     = 256
	maxStamp     = 64
	// namesPerScan keeps a request within what a guest takes.
	namesPerScan = 3000
)

// Modes as git records them.
const (
	modeFile       = 0o100644
	modeExecutable = 0o100755
	modeSymlink    = 0o120000
)

// A file is a regular file or a symbolic link.
type file struct {
	source *Source
	// name is the entry of source that has the contents.
	name     string
	mode     uint32
	size     int64
	modified int64
	target   string
	// stamp and sha256 are empty until they are known.
	stamp, sha256 string
	// seen marks a file of the baseline that is still there.
	seen bool
	// stored says that the contents are in the scratch file, at offset.
	stored bool
	offset int64
}

func (f *file) isLink() bool    { return f != nil && f.mode == modeSymlink }
func (f *file) isRegular() bool { return f != nil && f.mode != modeSymlink }

// same is true only when what is known shows it.
func (f *file) same(other *file) bool {
	switch {
	case f.mode != other.mode || f.size != other.size:
		return false
	case f.isLink():
		return f.target == other.target
	case f.size == 0, f.stamp != "" && f.stamp == other.stamp:
		return true
	case f.size > MaxContents:
		// It could be in no patch, and may be terabytes of holes.
		return f.modified == other.modified
	}
	return f.sha256 != "" && f.sha256 == other.sha256
}

// An entry is one member of an archive.
type entry struct {
	// name is absolute.
	name string
	// file is nil for a directory, a device or a hard link.
	file *file
	// unread says why the entry could not be read.
	unread   string
	header   *tar.Header
	contents *filetar.Reader
}

func (s *Source) list(ctx context.Context, each func(entry) error) error {
	return s.scan(ctx, guestv1.ScanDetail_SCAN_DETAIL_LISTING, nil, each)
}

func (s *Source) scan(ctx context.Context, detail guestv1.ScanDetail, names [][]byte, each func(entry) error) error {
	var stream io.Reader
	if s.File != nil {
		// It can seek, so the contents that are not wanted are never read.
		stream = io.NewSectionReader(s.File, s.Offset, math.MaxInt64-s.Offset)
	} else {
		opened, err := s.Open(ctx, detail, names)
		if err != nil {
			return err
		}
		defer opened.Close()
		stream = opened
	}
	for archive := filetar.NewReader(stream); ctx.Err() == nil; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return s.unreadable(err)
		}
		e := entry{header: h, contents: archive}
		name := h.Name
		if h.Typeflag == tar.TypeXGlobalHeader {
			name, e.unread = h.PAXRecords[filetar.RecordSkipped], "it could not be read: "+clip(h.PAXRecords[filetar.RecordReason], 200)
		}
		if name = path.Clean(name); name == "." || !filepath.IsLocal(name) {
			continue
		}
		if len(name) > maxPath || strings.Count(name, "/") >= maxDepth || strings.Contains(name, "\x00") {
			name, e.unread = path.Clean("/" + clip(name, maxDepth))[1:]+"…", "its path is too long"
		}
		if e.name = path.Join(s.Dir, name); e.unread == "" {
			e.file = s.describe(e.name, h)
		}
		if err := each(e); errors.Is(err, io.ErrUnexpectedEOF) {
			return s.unreadable(err)
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Source) unreadable(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong) || errors.Is(err, io.ErrUnexpectedEOF) {
		return status.Errorf(codes.DataLoss, "an archive of %s is damaged: %v", s.Dir, err)
	}
	return err
}

// clip copies, so that a header's megabyte is not kept for the sake of a few bytes.
func clip(s string, n int) string { return strings.Clone(s[:min(len(s), n)]) }

func (s *Source) describe(name string, h *tar.Header) *file {
	f := &file{source: s, name: name, mode: modeFile, size: h.Size, modified: h.ModTime.UnixNano()}
	switch h.Typeflag {
	case tar.TypeSymlink:
		f.mode, f.target = modeSymlink, clip(h.Linkname, maxPath)
		if f.size = int64(len(f.target)); f.size == 0 {
			return nil
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		if h.Mode&0o100 != 0 {
			f.mode = modeExecutable
		}
		if size, err := strconv.ParseUint(h.PAXRecords[filetar.RecordSize], 10, 63); err == nil {
			f.size, f.stamp = int64(size), clip(h.PAXRecords[filetar.RecordStamp], maxStamp)
		}
	default:
		return nil
	}
	return f
}

// read calls each for the files, grouped by the entry that holds them. It does not
// for a file that is gone.
func read(ctx context.Context, detail guestv1.ScanDetail, files []*file, each func(entry, []*file) error) error {
	sources := map[*Source]map[string][]*file{}
	for _, f := range files {
		if sources[f.source] == nil {
			sources[f.source] = map[string][]*file{}
		}
		sources[f.source][f.name] = append(sources[f.source][f.name], f)
	}
	for s, wanted := range sources {
		arrived := map[string]bool{}
		for batch := range slices.Chunk(slices.Sorted(maps.Keys(wanted)), namesPerScan) {
			var names [][]byte
			for _, name := range batch {
				if rest, _ := below(s.Dir, name); !arrived[name] {
					names = append(names, []byte(rest))
				}
			}
			if names == nil {
				continue
			}
			err := s.scan(ctx, detail, names, func(e entry) error {
				if wanted[e.name] == nil {
					return nil
				}
				arrived[e.name] = true
				return each(e, wanted[e.name])
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// A tree is the files of some sources, by absolute path.
type tree struct {
	files        map[string]*file
	repositories gitpath.Repositories
	// workTrees holds the directories that have a .git.
	workTrees map[string]bool
	// lfsObjects holds the SHA-256 of each file that Git LFS has stored.
	lfsObjects map[string]bool
	// lookalikes counts the files that a listing could not tell apart.
	lookalikes       map[look]int
	count, nameBytes int
}

type look struct {
	base           string
	size, modified int64
}

func lookOf(e entry) look { return look{path.Base(e.name), e.file.size, e.file.modified} }

// untouched is true when now is the inode that an import made of f, and nothing has
// changed it since. That spares the guest reading every file that was copied in.
// Renaming a directory changes no ctime in it, and so could put a lookalike there.
func (t *tree) untouched(f *file, now entry) bool {
	changed := now.header.ChangeTime
	return f.isRegular() && f.mode == now.file.mode && f.size == now.file.size && f.modified == now.file.modified &&
		!changed.IsZero() && changed.UnixNano() < f.source.UnpackedAt && t.lookalikes[lookOf(now)] == 1
}

func listTree(ctx context.Context, layers ...*Source) (*tree, error) {
	t := &tree{files: map[string]*file{}, repositories: gitpath.Repositories{}, workTrees: map[string]bool{}, lfsObjects: map[string]bool{}, lookalikes: map[look]int{}}
	for _, s := range layers {
		if err := s.list(ctx, func(e entry) error { return t.add(s, e) }); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *tree) add(s *Source, e entry) error {
	if e.header.Typeflag == tar.TypeLink && e.unread == "" {
		if first := t.files[path.Join(s.Dir, e.header.Linkname)]; first != nil {
			e.file = new(*first)
		}
	}
	if rest, inGit := gitpath.InGit(e.name); inGit {
		if top, _, _ := strings.Cut(e.name+"/", "/.git/"); !t.workTrees[top] {
			t.workTrees[top] = true
			if err := t.charge(e.name); err != nil {
				return err
			}
		}
		if strings.HasPrefix(rest, "lfs/objects/") && e.file != nil {
			t.lfsObjects[path.Base(rest)] = true
			return t.charge(e.name)
		} else if rest != "info/exclude" && !gitpath.IsRef(e.name) {
			return nil
		}
	}
	if err := t.mark(e.name); err != nil || e.file == nil {
		delete(t.files, e.name)
		return err
	}
	t.files[e.name] = e.file
	t.lookalikes[lookOf(e)]++
	return t.charge(e.name + e.file.target)
}

// mark notes a path and its parents, which an archive need not list.
func (t *tree) mark(name string) error {
	for ; name != "/"; name = path.Dir(name) {
		known := len(t.repositories)
		if t.repositories.Add(name); len(t.repositories) > known {
			if err := t.charge(name); err != nil {
				return err
			}
		}
	}
	return nil
}

var errTooMany = status.Errorf(codes.ResourceExhausted,
	"the project directory has more than %d files, or %d MiB of names, that no ignore rule covers: remove some, or copy it out whole", maxFiles, maxNameBytes>>20)

// charge counts one thing that is kept in memory.
func (t *tree) charge(names string) error {
	t.count, t.nameBytes = t.count+1, t.nameBytes+len(names)
	if t.count > maxFiles || t.nameBytes > maxNameBytes {
		return errTooMany
	}
	return nil
}

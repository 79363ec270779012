package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/guest"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	fileService = "/filesystem.Filesystem/"
	// A listing is one reply, so all of it is in memory.
	maxEntries   = 100_000
	maxEntryText = 32 << 20
	// entryCost is about what an entry takes beside its text.
	entryCost = 512
	// linkLookups is how many of a listing's links are followed at once.
	linkLookups = 8
)

func (h *Handler) serveFiles() {
	unary(h, fileService+"Stat", call.stat)
	unary(h, fileService+"ListDir", call.listFolder)
	unary(h, fileService+"MakeDir", call.makeFolder)
	unary(h, fileService+"Move", call.move)
	unary(h, fileService+"Remove", call.remove)
}

// resolve follows E2B's rule: no path is the image's WORKDIR if it has one, and
// otherwise paths start at the user's home, which the guest knows as "~".
func (s *sandbox) resolve(name string) string {
	switch {
	case name == "":
		return cmp.Or(s.WorkDir, "~")
	case name == "~" || strings.HasPrefix(name, "~/") || path.IsAbs(name):
		return name
	}
	return "~/" + name
}

// fileUser follows E2B's rule that a file call has root's rights, and that its
// user only owns what it makes.
func fileUser(name string) string { return "+" + name }

type pathRequest struct {
	Path string `json:"path"`
}

// entry has, for a link, the type of what it leads to.
type entry struct {
	Name        string    `json:"name"`
	Path        string    `json:"path"`
	Type        string    `json:"type"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	Modified    time.Time `json:"modifiedTime"`
	IsLink      bool      `json:"isSymlink,omitempty"`
	LinkTarget  string    `json:"symlinkTarget,omitempty"`
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

func (c call) describe(ctx context.Context, info *v1.FileInfo) *entry {
	e := &entry{
		Name: path.Base(info.GetPath()), Path: info.GetPath(), Type: "FILE_TYPE_FILE", Size: max(int64(info.GetSize()), 0),
		Mode: info.GetMode() & 0o777, Owner: info.GetOwner(), Group: info.GetGroup(), Modified: time.Unix(0, 0).UTC(),
	}
	if info.GetModifyTime().IsValid() {
		e.Modified = info.GetModifyTime().AsTime()
	}
	kind, mode := info.GetType(), fs.FileMode(e.Mode)
	switch kind {
	case v1.FileType_FILE_TYPE_DIRECTORY:
		mode |= fs.ModeDir
	case v1.FileType_FILE_TYPE_SYMLINK:
		mode |= fs.ModeSymlink
		if e.IsLink, e.LinkTarget = true, info.LinkTarget; !path.IsAbs(e.LinkTarget) {
			e.LinkTarget = path.Join(path.Dir(e.Path), e.LinkTarget)
		}
		if end, err := c.API.Files.StatFile(ctx, &v1.StatFileRequest{SessionId: c.Id, User: fileUser(c.user), Path: e.Path, FollowLinks: true}); err == nil {
			kind = end.GetInfo().GetType()
		}
	}
	switch e.Permissions = mode.String(); kind {
	case v1.FileType_FILE_TYPE_DIRECTORY:
		e.Type = "FILE_TYPE_DIRECTORY"
	case v1.FileType_FILE_TYPE_SYMLINK: // it leads nowhere
		e.Type = "FILE_TYPE_SYMLINK"
	}
	return e
}

// absent reports whether err says that a path leads to nothing.
func absent(err error) bool {
	errno := guest.Errno(err)
	return errno == "ENOENT" || errno == "ENOTDIR"
}

func (c call) stat(ctx context.Context, req *pathRequest) (*entryReply, error) {
	found, err := c.API.Files.StatFile(ctx, &v1.StatFileRequest{SessionId: c.Id, User: fileUser(c.user), Path: c.resolve(req.Path)})
	if absent(err) {
		return nil, status.Error(codes.NotFound, status.Convert(err).Message())
	} else if err != nil {
		return nil, err
	}
	return &entryReply{c.describe(ctx, found.Info)}, nil
}

type listRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

type listing struct {
	Entries []*entry `json:"entries,omitempty"`
}

func (c call) listFolder(ctx context.Context, req *listRequest) (*listing, error) {
	var files []*v1.FileInfo
	text := 0
	for next := (&v1.ListFilesRequest{SessionId: c.Id, User: fileUser(c.user), Path: c.resolve(req.Path), Depth: req.Depth}); ; {
		page, err := c.API.Files.ListFiles(ctx, next)
		if err != nil {
			return nil, err
		}
		size := proto.Size(page)
		if err := c.hold.Add(size + entryCost*len(page.Files)); err != nil {
			return nil, err
		}
		text += size
		if files = append(files, page.Files...); len(files) > maxEntries || text > maxEntryText {
			return nil, invalid("a listing has at most %d entries and 32 MiB: list a smaller depth", maxEntries)
		}
		if next.PageToken = page.NextPageToken; next.PageToken == "" || len(page.Files) == 0 {
			break
		}
	}
	list := &listing{make([]*entry, len(files))}
	var lookups errgroup.Group
	lookups.SetLimit(linkLookups)
	for i, f := range files {
		lookups.Go(func() error {
			list.Entries[i] = c.describe(ctx, f)
			return ctx.Err()
		})
	}
	return list, lookups.Wait()
}

func (c call) makeFolder(ctx context.Context, req *pathRequest) (*entryReply, error) {
	made, err := c.API.Files.MakeDirectory(ctx, &v1.MakeDirectoryRequest{SessionId: c.Id, User: fileUser(c.user), Path: c.resolve(req.Path)})
	switch {
	case status.Code(err) == codes.AlreadyExists:
		// The SDKs would take that code to mean that the directory is there.
		return nil, invalid("%s, and is not a directory", status.Convert(err).Message())
	case err != nil:
		return nil, err
	case !made.Created:
		return nil, status.Errorf(codes.AlreadyExists, "the directory %.200q already exists", req.Path)
	}
	return &entryReply{c.describe(ctx, made.Info)}, nil
}

type moveRequest struct {
	From string `json:"source"`
	To   string `json:"destination"`
}

func (c call) move(ctx context.Context, req *moveRequest) (*entryReply, error) {
	if req.From == "" || req.To == "" {
		return nil, invalid("name the file and its new path")
	}
	moved, err := c.API.Files.RenameFile(ctx, &v1.RenameFileRequest{SessionId: c.Id, User: fileUser(c.user), Path: c.resolve(req.From), NewPath: c.resolve(req.To)})
	if err != nil {
		return nil, err
	}
	return &entryReply{c.describe(ctx, moved.Info)}, nil
}

// remove succeeds for what is not there.
func (c call) remove(ctx context.Context, req *pathRequest) (*empty, error) {
	if req.Path == "" {
		return nil, invalid("name the file to remove")
	}
	_, err := c.API.Files.RemoveFile(ctx, &v1.RemoveFileRequest{SessionId: c.Id, User: fileUser(c.user), Path: c.resolve(req.Path), Recursive: true})
	if absent(err) {
		err = nil
	}
	return &empty{}, err
}

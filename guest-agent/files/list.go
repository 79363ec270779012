package files

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"strings"

	"glovebox/guest-agent/internal/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultPage = 1000
	maxPage     = 5000
	// maxPageText keeps a page of long paths within one message.
	maxPageText = 2 << 20
)

var errPageFull = errors.New("the page is full")

// ListFiles implements the service. Entries come depth first in name order, and a
// page token is the last path, so paging is stable while the directory changes.
func (s *Service) ListFiles(ctx context.Context, req *v1.ListFilesRequest) (*v1.ListFilesResponse, error) {
	token, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	if err != nil {
		return nil, fault.Invalid("the page token is not one that ListFiles returned")
	}
	var after []string
	if len(token) > 0 {
		after = strings.Split(string(token), "/")
	}
	l := &lister{size: int(min(cmp.Or(req.GetPageSize(), defaultPage), maxPage))}
	reply := &v1.ListFilesResponse{}
	return reply, s.as(req, func(c call) error {
		l.call = c
		err := l.walk(ctx, "", max(req.GetDepth(), 1), after)
		if reply.Files = l.files; errors.Is(err, errPageFull) {
			reply.NextPageToken, err = base64.RawURLEncoding.EncodeToString([]byte(l.last)), nil
		}
		return err
	})
}

type lister struct {
	call
	size, text int
	files      []*v1.FileInfo
	last       string
}

// walk lists what follows the path after, within the directory prefix.
func (l *lister) walk(ctx context.Context, prefix string, depth uint32, after []string) error {
	entries, err := os.ReadDir(strings.TrimSuffix(l.path, "/") + "/" + prefix)
	// A directory below that cannot be entered is listed, without its contents.
	if err != nil && (prefix == "" || (!errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist))) {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, e := range entries {
		name := prefix + e.Name()
		var below []string
		switch {
		case len(after) > 0 && e.Name() < after[0]:
			continue
		case len(after) > 0 && e.Name() == after[0]:
			below = after[1:]
		default:
			if err := l.add(name, prefix != ""); err != nil {
				return err
			}
		}
		if e.IsDir() && depth > 1 {
			if err := l.walk(ctx, name+"/", depth-1, below); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lister) add(name string, nested bool) error {
	if len(l.files) == l.size || l.text > maxPageText {
		return errPageFull
	}
	info, err := l.stat(l.path+"/"+name, os.Lstat)
	if errors.Is(err, fs.ErrNotExist) || (nested && errors.Is(err, fs.ErrPermission)) {
		return nil
	} else if err != nil {
		return err
	}
	l.files, l.last = append(l.files, info), name
	l.text += len(info.GetPath()) + len(info.GetLinkTarget())
	return nil
}

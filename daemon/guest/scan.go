package guest

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/proto/filetar"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// Scan opens a directory as tar, until ctx ends. One that is missing is empty. An
// agent that has no ScanDirectory sends every file whole, whatever req asks.
func (c *Client) Scan(ctx context.Context, req *guestv1.ScanDirectoryRequest) (io.Reader, error) {
	archive, err := filetar.Receive(c.Control.ScanDirectory(ctx, req))
	if status.Code(err) == codes.Unimplemented {
		archive, err = c.exportWhole(ctx, req)
	}
	if errors.Is(err, io.EOF) || status.Code(err) == codes.NotFound {
		return strings.NewReader(""), nil
	}
	return archive, err
}

func (c *Client) exportWhole(ctx context.Context, req *guestv1.ScanDirectoryRequest) (io.Reader, error) {
	dir := req.Path
	if req.Image {
		image, err := c.findImage(ctx)
		if err != nil {
			return nil, err
		}
		dir = image + dir
	}
	return filetar.Receive(c.Files.ExportArchive(ctx, &v1.ExportArchiveRequest{Path: dir, User: "0"}))
}

// findImage returns where an agent of protocol 1 has the image mounted: under a
// directory that only one of its descriptors leads to.
func (c *Client) findImage(ctx context.Context) (string, error) {
	list, err := c.Files.ListFiles(ctx, &v1.ListFilesRequest{Path: "/proc/1/fd", User: "0"})
	if err != nil {
		return "", err
	}
	for _, descriptor := range list.Files {
		if descriptor.LinkTarget == "/stage" {
			return descriptor.Path + "/image", nil
		}
	}
	return "", fault.AgentTooOld.New("the session's guest agent is too old to read its image: pause the session, and resume it with --cold")
}

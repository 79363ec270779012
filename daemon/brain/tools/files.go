package tools

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// maxFile bounds a file that the editor opens.
const maxFile = 8 << 20

var errTooLarge = fault.OverLimit.New("the file is over 8 MiB; use bash, with sed, head or grep")

func readFile(ctx context.Context, files v1.FileServiceClient, path string) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := files.ReadFile(ctx, &v1.ReadFileRequest{Path: path, Limit: maxFile + 1})
	if err != nil {
		return nil, err
	}
	var data []byte
	for {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return data, nil
		} else if err != nil {
			return nil, err
		}
		if data = append(data, piece.GetData()...); len(data) > maxFile || piece.GetInfo().GetSize() > maxFile {
			return nil, errTooLarge
		}
	}
}

// ReadNotes returns the start of a text file for the model, or nothing if there is no such file.
func ReadNotes(ctx context.Context, files v1.FileServiceClient, path string) (string, error) {
	const maxNotes = 32 << 10
	data, err := readFile(ctx, files, path)
	if status.Code(err) == codes.NotFound {
		return "", nil
	}
	notes := clean(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text.Decode(data))))
	if len(notes) > maxNotes {
		notes = text.Clip(notes, maxNotes) + "\n[The file goes on. View it for the rest.]"
	}
	return notes, err
}

// WriteFile replaces a guest's file, and returns once it would survive a crash
// of the guest.
func WriteFile(ctx context.Context, files v1.FileServiceClient, path string, data []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := files.WriteFile(ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&v1.WriteFileRequest{Path: path, Sync: true})
	for piece := range slices.Chunk(data, 64<<10) {
		if err == nil {
			err = stream.Send(&v1.WriteFileRequest{Data: piece})
		}
	}
	if err != nil && !errors.Is(err, io.EOF) { // after EOF the reply has the cause
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}

// refusalResult turns the guest's refusal into a result. It passes on an error that
// says nothing about the file, such as a dropped link.
func refusalResult(ctx context.Context, path string, err error) (Result, error) {
	if code := status.Code(err); ctx.Err() != nil || code == codes.Unavailable || code == codes.Aborted || code == codes.Canceled {
		return Result{}, err
	}
	if status.Code(err) == codes.NotFound {
		return Failure("%s does not exist.", path), nil
	}
	return Failure("%s: %.500s", path, status.Convert(err).Message()), nil
}

package client

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"

	"glovebox/proto/filetar"
	v1 "glovebox/proto/glovebox/v1"
)

// streamReader reads the data of a stream's messages.
type streamReader struct {
	io.Reader
	cancel context.CancelFunc
}

func (r streamReader) Close() error {
	r.cancel()
	return nil
}

// ReadFile opens a file. An empty user is the session's.
func (s Session) ReadFile(ctx context.Context, path, user string) (io.ReadCloser, *v1.FileInfo, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := s.Files.ReadFile(ctx, &v1.ReadFileRequest{SessionId: s.ID, Path: path, User: user})
	var first *v1.ReadFileResponse
	if err == nil {
		first, err = stream.Recv()
	}
	if err != nil {
		cancel()
		return nil, nil, err
	}
	return streamReader{&filetar.Receiver{Data: first.Data, Next: func() ([]byte, error) {
		reply, err := stream.Recv()
		return reply.GetData(), err
	}}, cancel}, first.Info, nil
}

// ExportArchive opens a directory as a tar stream, which the guest writes for a filetar.Reader.
func (s Session) ExportArchive(ctx context.Context, path, user string) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	r := streamReader{cancel: cancel}
	request := &v1.ExportArchiveRequest{SessionId: s.ID, Path: path, User: user, Exact: true}
	open := func() (err error) {
		r.Reader, err = filetar.Receive(s.Files.ExportArchive(ctx, request))
		return err
	}
	err := s.Retry(ctx, open)
	if detail[*v1.ErrorDetail](err).GetReason() == "AGENT_TOO_OLD" {
		// An old guest agent can still send the files, without their holes and hard links.
		request.Exact = false
		err = s.Retry(ctx, open)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return r, nil
}

// WriteFile fills a file with what write produces, durably. If write fails, the
// file is unchanged. A nil mode keeps an existing file's.
func (s Session) WriteFile(ctx context.Context, path, user string, mode *uint32, write func(io.Writer) error) error {
	first := &v1.WriteFileRequest{SessionId: s.ID, Path: path, User: user, Mode: mode, Sync: true}
	return upload(ctx, s.Files.WriteFile, first, func(data []byte) *v1.WriteFileRequest { return &v1.WriteFileRequest{Data: data} }, write)
}

// ImportArchive unpacks into a directory the tar stream that write produces. With
// options, the archive joins the session's baseline.
func (s Session) ImportArchive(ctx context.Context, path, user string, baseline *v1.DiffOptions, write func(io.Writer) error) error {
	first := &v1.ImportArchiveRequest{SessionId: s.ID, Path: path, User: user, Baseline: new(baseline != nil), DiffOptions: baseline}
	return upload(ctx, s.Files.ImportArchive, first, func(data []byte) *v1.ImportArchiveRequest { return &v1.ImportArchiveRequest{Data: data} }, write)
}

// StreamWriter sends what is written to it, in parts that each fit a message.
type StreamWriter func([]byte) error

func (send StreamWriter) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, chunkSize) {
		if err := send(chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

func upload[Request, Reply any](ctx context.Context, open func(context.Context, ...grpc.CallOption) (grpc.ClientStreamingClient[Request, Reply], error),
	first *Request, wrap func([]byte) *Request, write func(io.Writer) error) error {
	// Cancelling, unlike closing, tells the server that the data is not whole.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return err
	}
	// Send fails with io.EOF when the server has ended; its reason comes from the reply.
	sendErr := stream.Send(first)
	if sendErr == nil {
		err = write(StreamWriter(func(data []byte) error {
			sendErr = stream.Send(wrap(data))
			return sendErr
		}))
	}
	if err != nil && !errors.Is(sendErr, io.EOF) {
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}

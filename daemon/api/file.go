package api

import (
	"context"

	"google.golang.org/grpc"

	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterFileServiceServer(s.grpc, fileService{Server: s}) })
}

type fileService struct {
	v1.UnsafeFileServiceServer
	*Server
}

func (s fileService) StatFile(ctx context.Context, req *v1.StatFileRequest) (*v1.StatFileResponse, error) {
	return relay(ctx, s.Server, req, repeatable, files, v1.FileServiceClient.StatFile)
}

func (s fileService) ListFiles(ctx context.Context, req *v1.ListFilesRequest) (*v1.ListFilesResponse, error) {
	return relay(ctx, s.Server, req, repeatable, files, v1.FileServiceClient.ListFiles)
}

func (s fileService) RemoveFile(ctx context.Context, req *v1.RemoveFileRequest) (*v1.RemoveFileResponse, error) {
	return relayChange(ctx, s.Server, req, v1.FileOperation_FILE_OPERATION_REMOVE, once, v1.FileServiceClient.RemoveFile)
}

func (s fileService) MakeDirectory(ctx context.Context, req *v1.MakeDirectoryRequest) (*v1.MakeDirectoryResponse, error) {
	return relayChange(ctx, s.Server, req, v1.FileOperation_FILE_OPERATION_MAKE_DIRECTORY, repeatable, v1.FileServiceClient.MakeDirectory)
}

func (s fileService) RenameFile(ctx context.Context, req *v1.RenameFileRequest) (*v1.RenameFileResponse, error) {
	return relayChange(ctx, s.Server, req, v1.FileOperation_FILE_OPERATION_RENAME, once, v1.FileServiceClient.RenameFile)
}

func (s fileService) ReadFile(req *v1.ReadFileRequest, out grpc.ServerStreamingServer[v1.ReadFileResponse]) error {
	return download(s.Server, req, out, v1.FileServiceClient.ReadFile)
}

func (s fileService) ExportArchive(req *v1.ExportArchiveRequest, out grpc.ServerStreamingServer[v1.ExportArchiveResponse]) error {
	return download(s.Server, req, out, v1.FileServiceClient.ExportArchive)
}

func (s fileService) WatchFiles(req *v1.WatchFilesRequest, out grpc.ServerStreamingServer[v1.WatchFilesResponse]) error {
	return download(s.Server, req, out, v1.FileServiceClient.WatchFiles)
}

func (s fileService) WriteFile(in grpc.ClientStreamingServer[v1.WriteFileRequest, v1.WriteFileResponse]) error {
	return upload(s.Server, in, v1.FileOperation_FILE_OPERATION_WRITE, v1.FileServiceClient.WriteFile)
}

func (s fileService) ImportArchive(in grpc.ClientStreamingServer[v1.ImportArchiveRequest, v1.ImportArchiveResponse]) error {
	tee := &baselineTee{ClientStreamingServer: in, server: s.Server}
	defer tee.close()
	return upload(s.Server, tee, v1.FileOperation_FILE_OPERATION_IMPORT, v1.FileServiceClient.ImportArchive)
}

type fileRequest interface {
	sessionRequest
	GetPath() string
	GetUser() string
}

// changeFiles journals req, and the outcome of do, which carries it out.
func (s *Server) changeFiles(ctx context.Context, req fileRequest, operation v1.FileOperation, do func() (bytes uint64, err error)) error {
	target, err := s.session(ctx, req.GetSessionId())
	if err != nil {
		return err
	}
	change := &v1.FileChangeStarted{Operation: operation, Path: req.GetPath(), User: req.GetUser()}
	if rename, ok := req.(*v1.RenameFileRequest); ok {
		change.NewPath = rename.NewPath
	}
	return target.ChangeFiles(ctx, change, do)
}

// relayChange is relay for a call that changes files.
func relayChange[Req fileRequest, Reply any](ctx context.Context, s *Server, req Req, operation v1.FileOperation, n attempts,
	method func(v1.FileServiceClient, context.Context, Req, ...grpc.CallOption) (*Reply, error),
) (reply *Reply, err error) {
	err = s.changeFiles(ctx, req, operation, func() (uint64, error) {
		reply, err = relay(ctx, s, req, n, files, method)
		return 0, err
	})
	return reply, err
}

package api

import (
	"bufio"
	"slices"

	"google.golang.org/grpc"

	"glovebox/daemon/fault"
	"glovebox/daemon/session"
	v1 "glovebox/proto/glovebox/v1"
)

// Both keep a message under what gRPC clients take by default.
const (
	patchChunk      = 256 << 10
	filesPerMessage = 200
)

func (s sessionService) DiffSession(req *v1.DiffSessionRequest, out grpc.ServerStreamingServer[v1.DiffSessionResponse]) error {
	if req.Detail.Descriptor().Values().ByNumber(req.Detail.Number()) == nil {
		return fault.Invalid.New("this daemon knows no detail %d", req.Detail)
	}
	target, err := s.session(out.Context(), req.SessionId)
	if err != nil {
		return err
	}
	patch := bufio.NewWriterSize(patchSender{out}, patchChunk)
	result, err := target.Diff(out.Context(), patch, req.Detail)
	if err != nil {
		return err
	}
	if err := patch.Flush(); err != nil {
		return err
	}
	for files := range slices.Chunk(result.Files, filesPerMessage) {
		if err := out.Send(&v1.DiffSessionResponse{Files: files}); err != nil {
			return err
		}
	}
	return out.Send(&v1.DiffSessionResponse{Summary: result.Summary})
}

type patchSender struct {
	out grpc.ServerStreamingServer[v1.DiffSessionResponse]
}

func (s patchSender) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, patchChunk) {
		if err := s.out.Send(&v1.DiffSessionResponse{Patch: chunk}); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// baselineTee copies an import to the session's baseline, if it belongs there.
type baselineTee struct {
	grpc.ClientStreamingServer[v1.ImportArchiveRequest, v1.ImportArchiveResponse]
	server *Server
	target *session.Session
	copy   *session.BaselineImport
	// required says that the client asked for a baseline. Any other import goes on without one.
	required bool
}

func (t *baselineTee) Recv() (*v1.ImportArchiveRequest, error) {
	m, err := t.ClientStreamingServer.Recv()
	if err != nil {
		return nil, err
	}
	if t.target == nil {
		if t.target, err = t.server.session(t.Context(), m.SessionId); err != nil {
			return nil, err
		}
		t.required = m.GetBaseline() || m.DiffOptions != nil
		t.copy, err = t.target.BeginBaselineImport(t.Context(), m)
	}
	if t.copy != nil {
		_, err = t.copy.Write(m.Data)
	}
	return m, t.check(err)
}

func (t *baselineTee) SendAndClose(reply *v1.ImportArchiveResponse) error {
	if t.copy != nil {
		if err := t.check(t.copy.Commit(reply)); err != nil {
			return err
		}
	}
	reply.Baseline = t.copy != nil
	return t.ClientStreamingServer.SendAndClose(reply)
}

func (t *baselineTee) check(err error) error {
	if err == nil || t.required {
		return err
	}
	t.server.Logger.Warn("an import was left out of the baseline", "session", t.target.ID(), "error", err)
	t.close()
	return nil
}

func (t *baselineTee) close() {
	if t.copy != nil {
		t.copy.Close()
		t.copy = nil
	}
}

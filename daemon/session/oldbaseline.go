package session

import (
	"context"
	"io"
	"regexp"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/diff"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// findStartCommit prints where HEAD was at the time $1, in a repository that
// --workspace copied in. Only that one has our address in its config.
const findStartCommit = `grep -q glovebox@localhost .git/config && { git rev-parse -q --verify "HEAD@{$1}" || git rev-parse -q --verify HEAD; }`

var commitID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})\n$`)

// startCommit stands in for the baseline of a session that predates them. It
// returns nil unless the guest has git and a repository that was copied in.
func (s *Session) startCommit(ctx context.Context) (source *diff.Source, commit string, err error) {
	created := strconv.FormatInt(s.record().info.CreateTime.GetSeconds(), 10)
	output := s.output(ctx, "sh", "-c", findStartCommit, "sh", created)
	defer output.Close()
	line, err := io.ReadAll(io.LimitReader(output, 100))
	if code := status.Code(err); code == codes.FailedPrecondition || code == codes.NotFound || err == nil && !commitID.Match(line) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	commit = string(line[:len(line)-1])
	return &diff.Source{Dir: workspaceDir, Open: func(ctx context.Context, _ guestv1.ScanDetail, _ [][]byte) (io.ReadCloser, error) {
		return s.output(ctx, "git", "archive", "--format=tar", commit), nil
	}}, commit, nil
}

// output runs a command in /workspace. A status other than 0 is FailedPrecondition.
func (s *Session) output(ctx context.Context, argv ...string) io.ReadCloser {
	r, w := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	req := &v1.AttachProcessRequest{ProcessId: "diff-" + newID(), Spec: &v1.ProcessSpec{Argv: argv, Cwd: workspaceDir, Timeout: durationpb.New(diffTimeout)}}
	go func() {
		w.CloseWithError(s.Attach(ctx, req, func(m *v1.AttachProcessResponse) (err error) {
			if out := m.GetOutput(); out.GetStream() == v1.OutputStream_OUTPUT_STREAM_STDOUT {
				_, err = w.Write(out.GetData())
			} else if exit := m.GetExit(); exit.GetCode() != 0 || exit.GetSignal() != 0 {
				err = status.Errorf(codes.FailedPrecondition, "%s failed in the guest, with status %d", argv[0], exit.GetCode())
			}
			return err
		}))
	}()
	return releasingReader{r, func() {
		// A command whose output is left unread would wait until its timeout.
		_, _ = io.CopyN(io.Discard, r, 1<<20)
		cancel()
		r.Close()
	}}
}

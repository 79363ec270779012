package baseline

import (
	"context"
	"crypto/rand"
	"io"
	"regexp"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/diff"
	"glovebox/daemon/fault"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// findStartCommit prints where HEAD was at the time $1, in a repository that
// --workspace copied in. Only that one has our address in its config.
const findStartCommit = `grep -q glovebox@localhost .git/config && { git rev-parse -q --verify "HEAD@{$1}" || git rev-parse -q --verify HEAD; }`

var commitID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})\n$`)

// startCommit returns "" unless the guest has git and a repository that was copied in.
func (p Project) startCommit(ctx context.Context) (string, error) {
	output := p.output(ctx, "sh", "-c", findStartCommit, "sh", strconv.FormatInt(p.Created.Unix(), 10))
	defer output.Close()
	line, err := io.ReadAll(io.LimitReader(output, 100))
	if code := status.Code(err); code == codes.FailedPrecondition || code == codes.NotFound || err == nil && !commitID.Match(line) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return string(line[:len(line)-1]), nil
}

func (p Project) commitSource(commit string) *diff.Source {
	return &diff.Source{Dir: p.Dir, Open: func(ctx context.Context, _ guestv1.ScanDetail, _ [][]byte) (io.ReadCloser, error) {
		return p.output(ctx, "git", "archive", "--format=tar", commit), nil
	}}
}

// output runs a command in the project. A status other than 0 is FailedPrecondition.
func (p Project) output(ctx context.Context, argv ...string) io.ReadCloser {
	r, w := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	req := &v1.AttachProcessRequest{ProcessId: "diff-" + rand.Text(), Spec: &v1.ProcessSpec{Argv: argv, Cwd: p.Dir, Timeout: durationpb.New(diffTimeout)}}
	go func() {
		w.CloseWithError(p.Attach(ctx, req, func(m *v1.AttachProcessResponse) (err error) {
			if out := m.GetOutput(); out.GetStream() == v1.OutputStream_OUTPUT_STREAM_STDOUT {
				_, err = w.Write(out.GetData())
			} else if exit := m.GetExit(); exit.GetCode() != 0 || exit.GetSignal() != 0 {
				err = fault.WrongState.New("%s failed in the guest, with status %d", argv[0], exit.GetCode())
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

package session

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/diff"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const diffTimeout = 10 * time.Minute

var errDiffTimeout = status.Errorf(codes.DeadlineExceeded, "the comparison took more than %s", diffTimeout)

// Diff compares the project directory with its baseline, and writes the patch to w
// if detail asks for one.
func (s *Session) Diff(ctx context.Context, w io.Writer, detail v1.DiffDetail) (*diff.Result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, diffTimeout, errDiffTimeout)
	defer cancel()
	// One at a time bounds the memory and the temporary space that a session takes.
	unlock, err := s.engine.diffing.lock(ctx, s.id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	result, err := s.compare(ctx, w, detail)
	if err != nil && errors.Is(context.Cause(ctx), errDiffTimeout) {
		return nil, errDiffTimeout
	}
	return result, explain(err)
}

func (s *Session) compare(ctx context.Context, w io.Writer, detail v1.DiffDetail) (*diff.Result, error) {
	// This waits for a new session, whose project directory is known only then.
	lease, err := s.Guest(ctx)
	if err != nil {
		return nil, err
	}
	lease.Release()
	project, err := s.ProjectDir(ctx)
	if err != nil {
		return nil, err
	}
	old := s.record().predatesBaselines()
	req := diff.Request{
		Baseline: []*diff.Source{s.guestSource(project, true)}, Current: s.guestSource(project, false),
		CurrentRules: old, Detail: detail, TempDir: s.engine.folder(s.id), CheckSpace: s.engine.space.checkScratch,
	}
	var commit string
	if old {
		var source *diff.Source
		if source, commit, err = s.startCommit(ctx); err != nil {
			return nil, err
		} else if source != nil {
			req.Baseline = append(req.Baseline, source)
		}
	}
	archives, _, err := s.engine.baselineArchives(s.id)
	if err != nil {
		return nil, err
	}
	for _, name := range archives {
		source, err := importedSource(name)
		if err != nil {
			return nil, err
		}
		req.Baseline = append(req.Baseline, source)
	}
	result, err := diff.Write(ctx, w, req)
	if err == nil {
		result.Summary.PredatesBaselines, result.Summary.BaselineCommit = old, commit
	}
	return result, err
}

// guestSource leases the guest for each archive alone, so that a slow reader of
// the patch holds up no pause.
func (s *Session) guestSource(dir string, image bool) *diff.Source {
	return &diff.Source{Dir: dir, Open: func(ctx context.Context, detail guestv1.ScanDetail, names [][]byte) (io.ReadCloser, error) {
		lease, err := s.Guest(ctx)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(ctx)
		archive := releasingReader{release: func() { cancel(); lease.Release() }}
		if archive.Reader, err = lease.Scan(ctx, &guestv1.ScanDirectoryRequest{Path: dir, Image: image, Detail: detail, Names: names}); err != nil {
			archive.release()
			return nil, err
		}
		return archive, nil
	}}
}

type releasingReader struct {
	io.Reader
	release func()
}

func (r releasingReader) Close() error {
	r.release()
	return nil
}

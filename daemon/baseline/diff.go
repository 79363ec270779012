package baseline

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/daemon/diff"
	"glovebox/daemon/diff/differ"
	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const diffTimeout = 10 * time.Minute

var errDiffTimeout = fault.Timeout.New("the comparison took more than %s", diffTimeout)

// Project is the directory in a session's guest that holds the work.
type Project struct {
	Dir string
	// Lease gives the guest until release is called.
	Lease func(context.Context) (client *guest.Client, release func(), err error)
	// Attach runs a process in the session.
	Attach func(context.Context, *v1.AttachProcessRequest, func(*v1.AttachProcessResponse) error) error
	// PredatesBaselines is set for a session of a release that kept none. Where
	// its repository was at the time Created stands in for one.
	PredatesBaselines bool
	Created           time.Time
}

// Diff compares the project with the image and the archives, and writes the
// patch to w if detail asks for one.
func (b *Baseline) Diff(ctx context.Context, w io.Writer, project Project, detail v1.DiffDetail) (result *diff.Result, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, diffTimeout, errDiffTimeout)
	defer cancel()
	select {
	case b.comparing <- struct{}{}:
		defer func() { <-b.comparing }()
		result, err = b.compare(ctx, w, project, detail)
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil && errors.Is(context.Cause(ctx), errDiffTimeout) {
		return nil, errDiffTimeout
	}
	return result, err
}

func (b *Baseline) compare(ctx context.Context, w io.Writer, project Project, detail v1.DiffDetail) (_ *diff.Result, err error) {
	req := diff.Request{
		Baseline: []*diff.Source{project.source(true)}, Current: project.source(false),
		CurrentRules: project.PredatesBaselines, Detail: detail, CheckSpace: b.space.CheckScratch,
	}
	var commit string
	if project.PredatesBaselines {
		if commit, err = project.startCommit(ctx); err != nil {
			return nil, err
		} else if commit != "" {
			req.Baseline = append(req.Baseline, project.commitSource(commit))
		}
	}
	paths, _, err := b.archives()
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		archive, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer archive.Close()
		source, err := archiveSource(archive)
		if err != nil {
			return nil, err
		}
		req.Baseline = append(req.Baseline, source)
	}
	if req.Scratch, err = os.OpenFile(b.dir, os.O_RDWR|unix.O_TMPFILE, 0o600); err != nil {
		return nil, err
	}
	defer req.Scratch.Close()
	result, err := differ.Write(ctx, w, req)
	if err == nil {
		result.Summary.PredatesBaselines, result.Summary.BaselineCommit = project.PredatesBaselines, commit
	}
	return result, err
}

// source leases the guest for each archive alone, so that a slow reader of the
// patch holds up no pause.
func (p Project) source(image bool) *diff.Source {
	return &diff.Source{Dir: p.Dir, Open: func(ctx context.Context, detail guestv1.ScanDetail, names [][]byte) (io.ReadCloser, error) {
		client, release, err := p.Lease(ctx)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(ctx)
		archive := releasingReader{release: func() { cancel(); release() }}
		if archive.Reader, err = client.Scan(ctx, &guestv1.ScanDirectoryRequest{Path: p.Dir, Image: image, Detail: detail, Names: names}); err != nil {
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

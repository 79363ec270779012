package session

import (
	"cmp"
	"context"
	"io"
	"path"
	"strings"

	"glovebox/daemon/baseline"
	"glovebox/daemon/diff"
	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	v1 "glovebox/proto/glovebox/v1"
)

// Diff compares the project directory with its baseline, and writes the patch to w
// if detail asks for one.
func (s *Session) Diff(ctx context.Context, w io.Writer, detail v1.DiffDetail) (*diff.Result, error) {
	project := baseline.Project{Attach: s.Attach, Lease: func(ctx context.Context) (*guest.Client, func(), error) {
		lease, err := s.Guest(ctx)
		if err != nil {
			return nil, nil, err
		}
		return lease.Client, lease.Release, nil
	}}
	// This waits for a new session, whose project directory is known only then.
	_, release, err := project.Lease(ctx)
	if err != nil {
		return nil, err
	}
	release()
	r := s.record()
	project.Dir, project.PredatesBaselines, project.Created = r.projectDir(), r.info.Spec.ProjectDir == "", r.info.CreateTime.AsTime()
	result, err := s.baseline.Diff(ctx, w, project, detail)
	return result, step.Explain(err)
}

// A BaselineImport is an archive on its way into a session's baseline. Close
// must follow, with or without Commit.
type BaselineImport struct {
	archive *baseline.Import
	session *Session
	// dir is where the guest unpacks it.
	dir string
	// release ends the reservation of what has been written.
	release func()
}

// BeginBaselineImport returns nil if the archive that head starts does not join the baseline.
func (s *Session) BeginBaselineImport(ctx context.Context, head *v1.ImportArchiveRequest) (_ *BaselineImport, err error) {
	if err := diff.CheckOptions(head.DiffOptions); err != nil {
		return nil, fault.Invalid.New("%v", err)
	}
	if head.Baseline != nil && !*head.Baseline || strings.HasPrefix(head.Path, "~") {
		return nil, nil
	}
	// The session's directory is made with its first VM.
	if err := s.await(ctx, func() bool { return s.rec.State != starting }); err != nil {
		return nil, err
	}
	if head.Baseline == nil {
		if worked, err := s.engine.cfg.Store.HasProcesses(ctx, s.id); err != nil || worked {
			return nil, step.Explain(err)
		}
	}
	// A paused session's directory may be on no host.
	if s.engine.cfg.Fleet != nil {
		if err := s.Wake(ctx); err != nil {
			return nil, err
		}
	}
	r := s.record()
	b := &BaselineImport{session: s, dir: path.Clean(head.Path), release: func() {}}
	if !path.IsAbs(b.dir) {
		b.dir = path.Join(cmp.Or(r.Cwd, workspaceDir), b.dir)
	}
	if project := r.projectDir(); !within(project, b.dir) && !within(b.dir, project) && !b.movesProject(r) {
		return nil, nil
	}
	if b.archive, err = s.baseline.Begin(b.dir, head.DiffOptions); err != nil {
		return nil, step.Explain(err)
	}
	return b, nil
}

// movesProject is true when work arrives in /workspace, and WORKDIR was only the default.
func (b *BaselineImport) movesProject(r record) bool {
	return r.ProjectIsWorkDir && within(workspaceDir, b.dir) && !within(r.info.Spec.ProjectDir, b.dir)
}

func (b *BaselineImport) Write(p []byte) (int, error) {
	if err := b.reserve(b.session.record(), len(p)); err != nil {
		return 0, err
	}
	n, err := b.archive.Write(p)
	return n, step.Explain(err)
}

// reserve makes room in the tenant's quota for r's baseline with this archive, and more bytes of it.
func (b *BaselineImport) reserve(r record, more int) error {
	s := b.session
	release, err := s.engine.reserve(s.ctx, s.tenant, quota.Usage{BaselineBytes: r.baselineBytes + b.archive.Size() + uint64(more)}, s.account)
	if err == nil {
		b.release()
		b.release = release
	}
	return err
}

// Commit adds the archive, once the guest has unpacked it.
func (b *BaselineImport) Commit(reply *v1.ImportArchiveResponse) error {
	s := b.session
	// Under saveMu, an ending session's directory is either still there or known to go.
	return step.Explain(s.update(func(r *record) (err error) {
		if err := cmp.Or(context.Cause(s.ctx), b.reserve(*r, 0)); err != nil {
			return err
		}
		if b.movesProject(*r) {
			r.info.Spec.ProjectDir, r.ProjectIsWorkDir = workspaceDir, false
		}
		r.baselineBytes, err = b.archive.Commit(reply.GetEndTime().AsTime().UnixNano())
		return err
	}))
}

// Close drops the archive, unless it was committed.
func (b *BaselineImport) Close() {
	b.archive.Close()
	b.release()
}

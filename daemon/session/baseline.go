package session

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/diff"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// A baseline's archives are files in the session's folder, named with this prefix,
// which holds the format's version, then their order and the guest's time of
// unpacking. Each is a length-delimited ImportArchiveRequest with an absolute path
// and no data, and then the client's bytes. None is ever changed, so forks share them.
const (
	baselinePrefix      = "baseline-v1-"
	maxBaselineArchives = 64
)

var errBaselineFull = status.Errorf(codes.ResourceExhausted,
	"a baseline holds up to %d archives, and a quarter more than the session's disk: raise --disk, or copy in less", maxBaselineArchives)

// baselineLimit has room for the headers of as many files as the disk has inodes.
func (s *Session) baselineLimit() int64 { return int64(s.size.DiskBytes + s.size.DiskBytes/4) }

func (e *Engine) baselineArchives(id string) (names []string, size int64, err error) {
	entries, err := os.ReadDir(e.folder(id))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), baselinePrefix) {
			info, err := entry.Info()
			if err != nil {
				return nil, 0, err
			}
			names, size = append(names, filepath.Join(e.folder(id), entry.Name())), size+info.Size()
		}
	}
	return names, size, err
}

// shareBaseline gives a fork its source's baseline.
func (e *Engine) shareBaseline(from, to string) error {
	names, _, err := e.baselineArchives(from)
	for _, name := range names {
		err = cmp.Or(err, os.Link(name, filepath.Join(e.folder(to), filepath.Base(name))))
	}
	return err
}

// A BaselineImport is an archive on its way into a session's baseline. Until
// Commit its file has no name, so no failure leaves any of it.
type BaselineImport struct {
	session *Session
	dir     string
	file    *os.File
	// earlier is the size of the baseline before, and written this archive's.
	earlier, written int64
}

// BeginBaselineImport returns nil if the archive that head starts does not join the baseline.
func (s *Session) BeginBaselineImport(ctx context.Context, head *v1.ImportArchiveRequest) (*BaselineImport, error) {
	if err := diff.CheckOptions(head.DiffOptions); err != nil {
		return nil, invalid("%v", err)
	}
	if head.Baseline != nil && !*head.Baseline || strings.HasPrefix(head.Path, "~") {
		return nil, nil
	}
	// The session's folder is made with its first VM.
	if err := s.await(ctx, func() bool { return s.rec.info.State != starting }); err != nil {
		return nil, err
	}
	if head.Baseline == nil {
		if started, err := s.engine.column(ctx, "SELECT id FROM processes WHERE session = ? LIMIT 1", s.id); err != nil || len(started) > 0 {
			return nil, explain(err)
		}
	}
	r := s.record()
	b := &BaselineImport{session: s, dir: path.Clean(head.Path)}
	if !path.IsAbs(b.dir) {
		b.dir = path.Join(cmp.Or(r.Cwd, workspaceDir), b.dir)
	}
	if project := cmp.Or(r.info.Spec.ProjectDir, workspaceDir); !within(project, b.dir) && !within(b.dir, project) && !b.movesProject(r) {
		return nil, nil
	}
	var err error
	if _, b.earlier, err = s.engine.baselineArchives(s.id); err != nil {
		return nil, explain(err)
	}
	if b.file, err = os.OpenFile(s.engine.folder(s.id), os.O_WRONLY|unix.O_TMPFILE, 0o600); err != nil {
		return nil, explain(err)
	}
	if _, err := protodelim.MarshalTo(b, &v1.ImportArchiveRequest{Path: b.dir, DiffOptions: head.DiffOptions}); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// movesProject is true when work arrives in /workspace, and WORKDIR was only the default.
func (b *BaselineImport) movesProject(r record) bool {
	return r.ProjectIsWorkDir && within(workspaceDir, b.dir) && !within(r.info.Spec.ProjectDir, b.dir)
}

func (b *BaselineImport) Write(p []byte) (int, error) {
	b.written += int64(len(p))
	if b.earlier+b.session.baselineInFlight.Add(int64(len(p))) > b.session.baselineLimit() {
		return 0, errBaselineFull
	}
	if err := b.session.engine.space.check(); err != nil {
		return 0, err
	}
	n, err := b.file.Write(p)
	return n, explain(err)
}

// Commit adds the archive, once the guest has unpacked it.
func (b *BaselineImport) Commit(reply *v1.ImportArchiveResponse) error {
	s := b.session
	if err := b.link(max(0, reply.GetEndTime().AsTime().UnixNano())); err != nil {
		return explain(err)
	}
	if !b.movesProject(s.record()) {
		return nil
	}
	return explain(s.update(func(r *record) { r.info.Spec.ProjectDir, r.ProjectIsWorkDir = workspaceDir, false }))
}

func (b *BaselineImport) link(unpackedAt int64) error {
	s := b.session
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	names, size, err := s.engine.baselineArchives(s.id)
	if err != nil {
		return err
	}
	if len(names) >= maxBaselineArchives || size+b.written > s.baselineLimit() {
		return errBaselineFull
	}
	name := filepath.Join(s.engine.folder(s.id), fmt.Sprintf("%s%02d-%d", baselinePrefix, len(names), unpackedAt))
	return os.NewSyscallError("store the baseline", unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", b.file.Fd()), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW))
}

// Close must follow, with or without Commit.
func (b *BaselineImport) Close() {
	b.file.Close()
	b.session.baselineInFlight.Add(-b.written)
}

// importedSource reads a stored archive.
func importedSource(name string) (*diff.Source, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	head := &v1.ImportArchiveRequest{}
	if err := protodelim.UnmarshalFrom(bufio.NewReader(f), head); err != nil {
		return nil, status.Errorf(codes.DataLoss, "the session's baseline is damaged: %v", err)
	}
	start := protowire.SizeBytes(proto.Size(head))
	unpackedAt, _ := strconv.ParseInt(name[strings.LastIndexByte(name, '-')+1:], 10, 64)
	return &diff.Source{Dir: head.Path, Options: head.DiffOptions, UnpackedAt: unpackedAt, Open: func(context.Context, guestv1.ScanDetail, [][]byte) (io.ReadCloser, error) {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		if _, err := f.Seek(int64(start), io.SeekStart); err != nil {
			return nil, errors.Join(err, f.Close())
		}
		return f, nil
	}}, nil
}

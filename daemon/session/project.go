package session

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	workspaceDir = "/workspace"
	maxGuestPath = 4095
)

// within reports whether the clean path name is dir, or is inside it.
func within(dir, name string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// canHoldProject is false where the kernel's own files would be taken for work.
func canHoldProject(dir string) bool {
	return path.IsAbs(dir) && dir != "/" && len(dir) <= maxGuestPath && !strings.Contains(dir, "\x00") &&
		!slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/run"}, func(special string) bool { return within(special, dir) })
}

// planProject returns the directory that processes start in. It leaves the spec's
// project directory empty when only the guest can tell what it is.
func planProject(spec *v1.SessionSpec, workDir string) (cwd string, err error) {
	if spec.ProjectDir == "" {
		if !canHoldProject(workDir) || workDir == workspaceDir {
			spec.ProjectDir = workspaceDir
		}
		return workDir, nil
	}
	if spec.ProjectDir = path.Clean(spec.ProjectDir); !canHoldProject(spec.ProjectDir) {
		return "", fault.Invalid.New("%.200q cannot be the project directory: give an absolute path such as /app, other than /, and outside /proc, /sys, /dev and /run", spec.ProjectDir)
	}
	return spec.ProjectDir, nil
}

// chooseProject checks or chooses a new session's project directory, once its
// guest is prepared, and returns the change to its record.
func chooseProject(ctx context.Context, r record, client *guest.Client) (edit func(*record), err error) {
	asked, unchanged := r.info.Spec.ProjectDir, func(*record) {}
	if r.State != starting || r.info.ParentId != "" || r.info.SnapshotId != "" || asked == workspaceDir {
		return unchanged, nil
	}
	stat := &v1.StatFileRequest{Path: cmp.Or(asked, r.Cwd), FollowLinks: true}
	if asked != "" {
		// A process may be started as any user.
		stat.User = "0"
	}
	reply, err := client.Files.StatFile(ctx, stat)
	if !slices.Contains([]codes.Code{codes.OK, codes.NotFound, codes.PermissionDenied, codes.FailedPrecondition, codes.InvalidArgument}, status.Code(err)) {
		return nil, err
	}
	usable := reply.GetWritable() && reply.GetInfo().GetType() == v1.FileType_FILE_TYPE_DIRECTORY
	switch {
	case asked == "":
		return func(r *record) {
			if r.info.Spec.ProjectDir = workspaceDir; usable {
				r.info.Spec.ProjectDir, r.ProjectIsWorkDir = r.Cwd, true
			}
		}, nil
	case usable:
		return unchanged, nil
	case r.info.Spec.WritableRoot:
		return nil, fault.Invalid.New("the project directory %s is not a directory", asked)
	}
	return nil, fault.Invalid.New("the project directory %s is no directory that can be written: add --writable-root, or name one under %s", asked, workspaceDir)
}

// ProjectDir returns the directory that holds the work. It waits for a new
// session's guest only if the choice depends on that.
func (s *Session) ProjectDir(ctx context.Context) (string, error) {
	err := s.await(ctx, func() bool { return s.rec.info.Spec.ProjectDir != "" || s.rec.State != starting })
	return s.record().projectDir(), err
}

// projectDir is /workspace for a session of a release that had no others.
func (r record) projectDir() string { return cmp.Or(r.info.Spec.ProjectDir, workspaceDir) }

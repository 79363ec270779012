// Package transfer copies files between the host and a session, and shows its progress.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/units"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

const guestWorkspace = "/workspace"

// Flags say what is copied in and out.
type Flags struct {
	dir, project string
	options      workspace.Options
	targets      workspace.Targets
}

// Register adds the flags for the way in.
func (w *Flags) Register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&w.dir, "workspace", "", "copy the directory `DIR` to /workspace")
	flags.StringVar(&w.project, "project-dir", "", "the guest's directory `PATH` that holds the work, and where commands start (default: /workspace, or without --workspace the image's WORKDIR if it can be written)")
	flags.StringArrayVar(&w.options.Include, "include", nil, "copy in what matches `PATTERN` though git ignores it; can be repeated")
	flags.StringArrayVar(&w.options.Exclude, "exclude", nil, "leave out what matches `PATTERN`; can be repeated")
}

// RegisterOut adds the flags for the way out.
func (w *Flags) RegisterOut(cmd *cobra.Command) {
	cmd.Flags().StringVar(&w.targets.Out, "out", "", "at the end, copy the project directory to the new or empty directory `DIR`")
	cmd.Flags().StringVar(&w.targets.Patch, "patch", "", "at the end, write the changes to `FILE`, for git apply")
}

// CopiesIn reports whether --workspace was given.
func (w *Flags) CopiesIn() bool { return w.dir != "" }

// ProjectDir is the spec's project directory. Empty leaves the choice to the server.
func (w *Flags) ProjectDir() string {
	if w.project == "" && w.dir != "" {
		return guestWorkspace
	}
	return w.project
}

// Workspace is one session's workspace, on its way in and out.
type Workspace struct {
	*workspace.Source
	flags Flags
	// NeverCompared spares the host a baseline that nothing could use.
	NeverCompared bool
}

// Open checks the flags, so call it before a VM starts.
func (w *Flags) Open() (*Workspace, error) {
	if w.dir == "" && len(w.options.Include)+len(w.options.Exclude) > 0 {
		return nil, errors.New("--include and --exclude choose among the files of --workspace: add --workspace DIR")
	}
	user, err := workspace.InvokingUser()
	if err != nil {
		return nil, err
	}
	if err := w.targets.Check(user); err != nil {
		return nil, err
	}
	source, err := workspace.Open(user, w.dir, w.options)
	if err != nil {
		return nil, err
	}
	return &Workspace{Source: source, flags: *w}, nil
}

// CopyIn copies --workspace, if given, and says what it left out.
func (w *Workspace) CopyIn(ctx context.Context, s client.Session) error {
	if w.flags.dir == "" {
		return nil
	}
	baseline, err := w.DiffOptions(ctx)
	if err != nil {
		return fmt.Errorf("copy in %s: %w", w.flags.dir, err)
	}
	if w.NeverCompared {
		baseline = nil
	}
	meter := newProgress("copying in")
	err = s.ImportArchive(ctx, guestWorkspace, "", baseline, func(to io.Writer) error { return w.Pack(ctx, io.MultiWriter(to, meter)) })
	meter.clear()
	if client.Errno(err) == "ENOSPC" {
		return fmt.Errorf("%s does not fit on the session's disk: raise --disk, or leave files out with --exclude", w.flags.dir)
	} else if err != nil {
		return fmt.Errorf("copy in %s: %w", w.flags.dir, err)
	}
	output.Notef("copied in %s: %s, %s", w.flags.dir, english.Plural(w.Files, "file", ""), units.Bytes(w.Bytes))
	ReportOmissions("left out", w.LeftOut)
	for _, pattern := range w.UnusedPatterns() {
		output.Notef("the pattern %q matched nothing", pattern)
	}
	return nil
}

// WantsOut reports whether --out or --patch was given.
func (w *Workspace) WantsOut() bool { return w.flags.targets.Out != "" || w.flags.targets.Patch != "" }

// Save brings the workspace out, and says where it is. With always, changed
// work is kept even without --out.
func (w *Workspace) Save(ctx context.Context, s client.Session, info *v1.Session, always bool) (*workspace.Saved, error) {
	targets := w.flags.targets
	targets.Always = always
	meter := newProgress("saving")
	saved, err := w.Source.Save(workspace.Export{
		Name: s.ID, Limit: folderLimit(ctx, s, info),
		Open: func() (io.ReadCloser, error) {
			// As root, so that no file's owner or mode can keep it from being saved.
			archive, err := s.ExportArchive(ctx, ProjectDir(info), "0")
			return meter.count(archive), err
		},
		Diff: func(patch io.Writer) (*v1.DiffSessionResponse, error) {
			detail := v1.DiffDetail_DIFF_DETAIL_UNSPECIFIED
			if patch == nil {
				detail = v1.DiffDetail_DIFF_DETAIL_NAMES
			}
			diff, err := s.Diff(ctx, patch, detail)
			if _, fromServer := status.FromError(err); err != nil && fromServer {
				err = errors.New(client.Message(err))
			}
			return diff, err
		},
	}, targets)
	meter.clear()
	ReportOmissions("not saved", saved.Dropped)
	for _, problem := range saved.Problems {
		output.Notef("%s", problem)
	}
	if saved.Changes.Unknown != "" && targets.Patch == "" {
		output.Notef("the changes could not be listed: %s", saved.Changes.Unknown)
	}
	if saved.Patch != "" {
		defer output.Notef("patch written to %s", saved.Patch)
	}
	switch {
	case err != nil && saved.Dir != "":
		return saved, fmt.Errorf("only part of the workspace was saved, in %s: %w", saved.Dir, err)
	case err != nil:
		return saved, fmt.Errorf("the workspace could not be saved: %w", err)
	case saved.Dir != "":
		output.Notef("workspace saved in %s", saved.Dir)
	case !saved.Changes.Any():
		output.Notef("the workspace did not change")
	}
	return saved, nil
}

// WritePatch saves a session's changes in a file.
func (w *Workspace) WritePatch(ctx context.Context, s client.Session, name string) (diff *v1.DiffSessionResponse, err error) {
	err = w.WriteFile(name, func(f *os.File) (err error) {
		diff, err = s.Diff(ctx, f, v1.DiffDetail_DIFF_DETAIL_UNSPECIFIED)
		return err
	})
	return diff, err
}

// Has reports whether --workspace has something of that name at its top.
func (w *Workspace) Has(name string) bool {
	_, err := os.Lstat(filepath.Join(w.flags.dir, name))
	return w.flags.dir != "" && err == nil
}

// ProjectDir is /workspace for a session that is older than the field.
func ProjectDir(info *v1.Session) string {
	return cmp.Or(info.GetSpec().GetProjectDir(), guestWorkspace)
}

// folderLimit is the most that a directory from a session may take on the host. Beside
// the disk's files it may hold the image's, whose size is known only compressed.
func folderLimit(ctx context.Context, s client.Session, info *v1.Session) int64 {
	const compression = 8
	limit := info.GetSpec().GetDiskBytes()
	// The base image has no project in it.
	if info.GetSpec().GetImage() == "base" {
		return int64(limit)
	}
	list, _ := s.Images.ListImages(ctx, &v1.ListImagesRequest{})
	if i := slices.IndexFunc(list.GetImages(), func(image *v1.Image) bool { return image.Digest == info.ImageDigest }); i >= 0 {
		limit += compression * list.Images[i].SizeBytes
	}
	return int64(limit)
}

// ReportOmissions prints a line for each reason.
func ReportOmissions(what string, omissions []workspace.Omission) {
	var reasons []string
	paths := map[string][]string{}
	for _, o := range omissions {
		if paths[o.Reason] == nil {
			reasons = append(reasons, o.Reason)
		}
		paths[o.Reason] = append(paths[o.Reason], fmt.Sprintf("%.200s", o.Path))
	}
	for _, reason := range reasons {
		list := paths[reason]
		if len(list) > output.MaxListed {
			list = append(list[:output.MaxListed], fmt.Sprintf("and %d more", len(list)-output.MaxListed))
		}
		output.Notef("%s (%s): %s", what, reason, strings.Join(list, ", "))
	}
}

// NoteIgnored says how many new files a patch leaves out on purpose.
func NoteIgnored(count uint64) {
	if count > 0 {
		output.Notef("not in the patch: %s that ignore rules cover", english.Plural(int(count), "new file", ""))
	}
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	guestWorkspace = "/workspace"
	// maxListed is how many items of a list a person is shown.
	maxListed = 20
)

// notef tells the person something, in one line on standard error.
func notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "glovebox:", termsafe.Line(fmt.Sprintf(format, args...)))
}

// openAsInvoker opens a file that a command names. Under sudo it takes the
// invoking user's rights, so that no error can quote a file of root's.
func openAsInvoker(name string) (f *os.File, err error) {
	user, err := workspace.InvokingUser()
	if err != nil {
		return nil, err
	}
	err = user.Do(func() error {
		f, err = os.Open(name)
		return err
	})
	return f, err
}

// workspaceFlags say what is copied in and out.
type workspaceFlags struct {
	dir, projectDir string
	options         workspace.Options
	targets         workspace.Targets
}

func (w *workspaceFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&w.dir, "workspace", "", "copy the folder `DIR` to /workspace")
	flags.StringVar(&w.projectDir, "project-dir", "", "the guest's folder `PATH` that holds the work, and where commands start (default: /workspace, or without --workspace the image's WORKDIR if it can be written)")
	flags.StringArrayVar(&w.options.Include, "include", nil, "copy in what matches `PATTERN` though git ignores it; can be repeated")
	flags.StringArrayVar(&w.options.Exclude, "exclude", nil, "leave out what matches `PATTERN`; can be repeated")
}

func (w *workspaceFlags) registerOut(cmd *cobra.Command) {
	cmd.Flags().StringVar(&w.targets.Out, "out", "", "at the end, copy the project folder to the new or empty folder `DIR`")
	cmd.Flags().StringVar(&w.targets.Patch, "patch", "", "at the end, write the changes to `FILE`, for git apply")
}

// project is the spec's project directory. Empty leaves the choice to the server.
func (w *workspaceFlags) project() string {
	if w.projectDir == "" && w.dir != "" {
		return guestWorkspace
	}
	return w.projectDir
}

// sessionWorkspace is one session's workspace, on its way in and out.
type sessionWorkspace struct {
	*workspace.Source
	workspaceFlags
	// neverCompared spares the host a baseline that nothing could use.
	neverCompared bool
}

// open checks the flags, so call it before a VM starts.
func (w *workspaceFlags) open() (*sessionWorkspace, error) {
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
	return &sessionWorkspace{Source: source, workspaceFlags: *w}, nil
}

// copyIn copies --workspace, if given, and says what it left out.
func (w *sessionWorkspace) copyIn(ctx context.Context, s client.Session) error {
	if w.dir == "" {
		return nil
	}
	baseline, err := w.DiffOptions(ctx)
	if err != nil {
		return fmt.Errorf("copy in %s: %w", w.dir, err)
	}
	if w.neverCompared {
		baseline = nil
	}
	meter := newProgress("copying in")
	err = s.ImportArchive(ctx, guestWorkspace, "", baseline, func(to io.Writer) error { return w.Pack(ctx, io.MultiWriter(to, meter)) })
	meter.clear()
	if errnoName(err) == "ENOSPC" {
		return fmt.Errorf("%s does not fit on the session's disk: raise --disk, or leave files out with --exclude", w.dir)
	} else if err != nil {
		return fmt.Errorf("copy in %s: %w", w.dir, err)
	}
	notef("copied in %s: %s, %s", w.dir, english.Plural(w.Files, "file", ""), humanize.IBytes(uint64(w.Bytes)))
	reportOmissions("left out", w.LeftOut)
	for _, pattern := range w.UnusedPatterns() {
		notef("the pattern %q matched nothing", pattern)
	}
	return nil
}

// wantsOut reports whether --out or --patch was given.
func (w *sessionWorkspace) wantsOut() bool { return w.targets.Out != "" || w.targets.Patch != "" }

// save brings the workspace out, and says where it is. With always, changed
// work is kept even without --out.
func (w *sessionWorkspace) save(ctx context.Context, s client.Session, info *v1.Session, always bool) (*workspace.Saved, error) {
	targets := w.targets
	targets.Always = always
	meter := newProgress("saving")
	saved, err := w.Save(workspace.Export{
		Name: s.ID, Limit: folderLimit(ctx, s, info),
		Open: func() (io.ReadCloser, error) {
			// As root, so that no file's owner or mode can keep it from being saved.
			archive, err := s.ExportArchive(ctx, projectDir(info), "0")
			return meter.watch(archive), err
		},
		Diff: func(patch io.Writer) (*v1.DiffSessionResponse, error) {
			detail := v1.DiffDetail_DIFF_DETAIL_UNSPECIFIED
			if patch == nil {
				detail = v1.DiffDetail_DIFF_DETAIL_NAMES
			}
			diff, err := s.Diff(ctx, patch, detail)
			if _, fromServer := status.FromError(err); err != nil && fromServer {
				err = errors.New(message(err))
			}
			return diff, err
		},
	}, targets)
	meter.clear()
	reportOmissions("not saved", saved.Dropped)
	for _, problem := range saved.Problems {
		notef("%s", problem)
	}
	if saved.Changes.Unknown != "" && targets.Patch == "" {
		notef("the changes could not be listed: %s", saved.Changes.Unknown)
	}
	if saved.Patch != "" {
		defer notef("patch written to %s", saved.Patch)
	}
	switch {
	case err != nil && saved.Dir != "":
		return saved, fmt.Errorf("only part of the workspace was saved, in %s: %w", saved.Dir, err)
	case err != nil:
		return saved, fmt.Errorf("the workspace could not be saved: %w", err)
	case saved.Dir != "":
		notef("workspace saved in %s", saved.Dir)
	case !saved.Changes.Any():
		notef("the workspace did not change")
	}
	return saved, nil
}

// projectDir is /workspace for a session that is older than the field.
func projectDir(info *v1.Session) string {
	return cmp.Or(info.GetSpec().GetProjectDir(), guestWorkspace)
}

// folderLimit is the most that a folder from a session may take on the host. Beside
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

// reportOmissions prints a line for each reason.
func reportOmissions(what string, omissions []workspace.Omission) {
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
		if len(list) > maxListed {
			list = append(list[:maxListed], fmt.Sprintf("and %d more", len(list)-maxListed))
		}
		notef("%s (%s): %s", what, reason, strings.Join(list, ", "))
	}
}

package sessioncmd

import (
	"bytes"
	"fmt"
	"io"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/transfer"
	"glovebox/internal/client"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

func newDiff(a *app.App) *cobra.Command {
	var stat bool
	cmd := sessionCommand(a, "diff [flags] SESSION", "Print a session's changes as a patch", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		detail := v1.DiffDetail_DIFF_DETAIL_UNSPECIFIED
		if stat {
			detail = v1.DiffDetail_DIFF_DETAIL_COUNTS
		}
		diff, err := printDiff(a, cmd, s, detail)
		if err != nil {
			return err
		}
		omissions := workspace.NotInPatch(diff)
		transfer.ReportOmissions("not in the patch", omissions)
		transfer.NoteIgnored(diff.Summary.IgnoredFiles)
		if commit := diff.Summary.BaselineCommit; commit != "" {
			output.Notef("an earlier release made this session and kept no baseline, so the patch is against commit %.12s, and holds what was not committed at the start too", commit)
		} else if diff.Summary.PredatesBaselines {
			output.Notef("an earlier release made this session and kept no baseline, so files that were copied in count as added")
		}
		if workspace.AnyLost(omissions) {
			return fmt.Errorf("the patch lacks some of the work: `glovebox session cp %s:%s DIR` copies the directory", s.ID, diff.Summary.ProjectDir)
		}
		return nil
	})
	cmd.Long = `Print what has changed in the session's project directory, as a patch for git apply.
It is against the image's files and the copy of --workspace, and leaves out new
files that their ignore rules cover. A paused session is woken.

If a change cannot be in the patch, the others still are, and the status is 125.`
	cmd.Example = "  glovebox session diff $id --stat\n  glovebox session diff $id | git apply"
	cmd.Flags().BoolVar(&stat, "stat", false, "list the changed files with their counts of lines, in place of the patch")
	return cmd
}

func printDiff(a *app.App, cmd *cobra.Command, s client.Session, detail v1.DiffDetail) (*v1.DiffSessionResponse, error) {
	var held bytes.Buffer
	patch, flush := output.Stdout()
	defer flush()
	if a.JSON {
		patch = &held
	}
	diff, err := s.Diff(cmd.Context(), patch, detail)
	switch {
	case err != nil:
		return nil, err
	case a.JSON:
		diff.Patch = held.Bytes()
		return diff, output.Message(cmd.OutOrStdout(), diff)
	case detail == v1.DiffDetail_DIFF_DETAIL_COUNTS:
		return diff, printStat(cmd.OutOrStdout(), diff.Files)
	}
	return diff, nil
}

func printStat(w io.Writer, files []*v1.FileDiff) error {
	var rows [][]any
	var added, deleted int
	for _, f := range files {
		counts := fmt.Sprintf("+%d -%d", f.AddedLines, f.DeletedLines)
		if f.Omitted != "" {
			counts = "omitted"
		} else if f.Binary {
			counts = "binary"
		}
		added, deleted = added+int(f.AddedLines), deleted+int(f.DeletedLines)
		rows = append(rows, []any{describe.Enum(f.Kind), counts, f.Path})
	}
	if len(files) > 0 {
		rows = append(rows, []any{fmt.Sprintf("%s changed, %s(+), %s(-)",
			english.Plural(len(files), "file", ""), english.Plural(added, "insertion", ""), english.Plural(deleted, "deletion", ""))})
	}
	return output.Table(w, rows)
}

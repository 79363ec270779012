package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"glovebox/internal/client"
	"glovebox/internal/terminal"
	"glovebox/internal/termsafe"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

func (a *app) sessionDiff() *cobra.Command {
	var stat bool
	cmd := a.sessionCommand("diff [flags] SESSION", "Print a session's changes as a patch", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		detail := v1.DiffDetail_DIFF_DETAIL_UNSPECIFIED
		if stat {
			detail = v1.DiffDetail_DIFF_DETAIL_COUNTS
		}
		diff, err := a.printDiff(cmd, s, detail)
		if err != nil {
			return err
		}
		omissions := workspace.NotInPatch(diff)
		reportOmissions("not in the patch", omissions)
		noteIgnored(diff.Summary.IgnoredFiles)
		if commit := diff.Summary.BaselineCommit; commit != "" {
			notef("an earlier release made this session and kept no baseline, so the patch is against commit %.12s, and holds what was not committed at the start too", commit)
		} else if diff.Summary.PredatesBaselines {
			notef("an earlier release made this session and kept no baseline, so files that were copied in count as added")
		}
		if workspace.AnyLost(omissions) {
			return fmt.Errorf("the patch lacks some of the work: `glovebox session cp %s:%s DIR` copies the folder", s.ID, diff.Summary.ProjectDir)
		}
		return nil
	})
	cmd.Long = `Print what has changed in the session's project folder, as a patch for git apply.
It is against the image's files and the copy of --workspace, and leaves out new
files that their ignore rules cover. A paused session is woken.

If a change cannot be in the patch, the others still are, and the status is 125.`
	cmd.Example = "  glovebox session diff $id --stat\n  glovebox session diff $id | git apply"
	cmd.Flags().BoolVar(&stat, "stat", false, "list the changed files with their counts of lines, in place of the patch")
	return cmd
}

func (a *app) printDiff(cmd *cobra.Command, s client.Session, detail v1.DiffDetail) (*v1.DiffSessionResponse, error) {
	var held bytes.Buffer
	patch := cmd.OutOrStdout()
	if a.json {
		patch = &held
	} else if terminal.Is(os.Stdout) {
		text := &terminal.Inert{W: os.Stdout}
		defer text.Flush()
		patch = text
	}
	diff, err := s.Diff(cmd.Context(), patch, detail)
	switch {
	case err != nil:
		return nil, err
	case a.json:
		diff.Patch = held.Bytes()
		return diff, printReply(cmd, diff)
	case detail == v1.DiffDetail_DIFF_DETAIL_COUNTS:
		return diff, printStat(cmd.OutOrStdout(), diff.Files)
	}
	return diff, nil
}

func printStat(w io.Writer, files []*v1.FileDiff) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var added, deleted int
	for _, f := range files {
		counts := fmt.Sprintf("+%d -%d", f.AddedLines, f.DeletedLines)
		if f.Omitted != "" {
			counts = "omitted"
		} else if f.Binary {
			counts = "binary"
		}
		added, deleted = added+int(f.AddedLines), deleted+int(f.DeletedLines)
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.TrimPrefix(enumWord(f.Kind), "file diff kind "), counts, termsafe.Line(f.Path))
	}
	if len(files) > 0 {
		fmt.Fprintf(table, "%s changed, %s(+), %s(-)\n",
			english.Plural(len(files), "file", ""), english.Plural(added, "insertion", ""), english.Plural(deleted, "deletion", ""))
	}
	return table.Flush()
}

func noteIgnored(count uint64) {
	if count > 0 {
		notef("not in the patch: %s that ignore rules cover", english.Plural(int(count), "new file", ""))
	}
}

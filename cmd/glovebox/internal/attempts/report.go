package attempts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/brain/usage"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

// Attempt is one fork's outcome.
type Attempt struct {
	Number    int             `json:"number"`
	SessionID string          `json:"session_id"`
	Model     string          `json:"model"`
	Run       json.RawMessage `json:"run,omitempty"`
	Patch     string          `json:"patch,omitempty"`
	Files     int             `json:"files"`
	Added     uint32          `json:"added_lines"`
	Deleted   uint32          `json:"deleted_lines"`
	TestFiles []string        `json:"test_files"`
	// Check is nil if it did not run, and Error then says why unless a signal came.
	Check *Check `json:"check,omitempty"`
	Error string `json:"error,omitempty"`

	Session client.Session `json:"-"`
	end     *v1.RunEnded
}

// Check is what the check gave. Output is its end.
type Check struct {
	Passed   bool   `json:"passed"`
	Status   int32  `json:"status"`
	TimedOut bool   `json:"timed_out,omitempty"`
	Output   string `json:"output"`
}

// best prefers, of those that passed: no changed test, a run that finished, a small diff, and a low cost.
func best(all []*Attempt) *Attempt {
	passed := slices.DeleteFunc(slices.Clone(all), func(at *Attempt) bool { return at.Check == nil || !at.Check.Passed })
	if len(passed) == 0 {
		return nil
	}
	rank := func(at *Attempt) []float64 {
		unfinished := 1.0
		if at.end.GetReason() == v1.RunEndReason_RUN_END_REASON_FINISHED {
			unfinished = 0
		}
		return []float64{min(float64(len(at.TestFiles)), 1), unfinished, float64(at.Added + at.Deleted), at.end.GetUsage().GetCostUsd()}
	}
	return slices.MinFunc(passed, func(a, b *Attempt) int { return slices.Compare(rank(a), rank(b)) })
}

// Failed reports whether no attempt got as far as a verdict on a model's work.
func (a *Attempts) Failed() bool {
	return !slices.ContainsFunc(a.all, func(at *Attempt) bool {
		return at.Check != nil && at.end.GetReason() != v1.RunEndReason_RUN_END_REASON_FAILED
	})
}

// Report prints every outcome, and the answer of the one that was chosen, if any.
func (a *Attempts) Report(asJSON bool, chosen *Attempt, saved *workspace.Saved) {
	stdout := a.Signals.Pipe(os.Stdout)
	if asJSON {
		result := struct {
			SessionID string           `json:"session_id,omitempty"`
			Run       json.RawMessage  `json:"run,omitempty"`
			Workspace *workspace.Saved `json:"workspace,omitempty"`
			Chosen    int              `json:"chosen,omitempty"`
			Attempts  []*Attempt       `json:"attempts"`
		}{Workspace: saved, Attempts: a.all}
		if chosen != nil {
			result.SessionID, result.Run, result.Chosen = chosen.SessionID, chosen.Run, chosen.Number
		}
		_ = output.JSON(stdout, map[string]any{"result": result})
		return
	}
	fmt.Fprintln(os.Stderr)
	if chosen != nil && strings.TrimSpace(chosen.end.GetAnswer()) != "" {
		fmt.Fprintln(stdout, termsafe.Text(strings.TrimSpace(chosen.end.GetAnswer())))
		fmt.Fprintln(os.Stderr)
	}
	a.printTable(os.Stderr)
	if output.Notef("each attempt's patch is in %s", a.patches); chosen != nil {
		output.Notef("attempt %d was chosen", chosen.Number)
	} else {
		output.Notef("no attempt passed the check")
	}
}

func (a *Attempts) printTable(w io.Writer) {
	rows := [][]any{{"ATTEMPT", "MODEL", "RUN", "CHECK", "DIFF", "TURNS", "TOKENS", "COST"}}
	var notes []string
	for _, at := range a.all {
		note := func(format string, args ...any) {
			notes = append(notes, text.Clip(fmt.Sprintf("Attempt %d ", at.Number)+fmt.Sprintf(format, args...), 1000))
		}
		run, verdict := "-", "not run"
		if at.end != nil {
			run = describe.Enum(at.end.Reason)
		}
		if why := cmp.Or(at.Error, at.end.GetDetail()); why != "" {
			note("stopped: %s", why)
		}
		switch check := at.Check; {
		case check == nil:
		case check.Passed:
			verdict = "passed"
		case check.TimedOut:
			verdict = "timed out"
		default:
			if verdict = fmt.Sprintf("failed (%d)", check.Status); check.Output != "" {
				note("failed the check, whose last line is: %s", check.Output[strings.LastIndexByte(check.Output, '\n')+1:])
			}
		}
		if len(at.TestFiles) > 0 {
			note("changed tests, or files that the check uses: %s", strings.Join(at.TestFiles, ", "))
		}
		diff, used := fmt.Sprintf("%s +%d -%d", english.Plural(at.Files, "file", ""), at.Added, at.Deleted), at.end.GetUsage()
		rows = append(rows, []any{at.Number, at.Model, run, verdict, diff, at.end.GetTurns(), humanize.Comma(int64(usage.Total(used))), describe.Cost(used)})
	}
	_ = output.Table(w, rows) // it is standard error
	for _, note := range notes {
		fmt.Fprintln(w, termsafe.Line(note))
	}
}

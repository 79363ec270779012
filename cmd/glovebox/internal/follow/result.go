package follow

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/termsafe"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

// unfinished is the status of a run that stopped short without a fault.
const unfinished exit.Code = 1

// Result is the last line of --json.
type Result struct {
	SessionID string           `json:"session_id"`
	RunID     string           `json:"run_id,omitempty"`
	Run       json.RawMessage  `json:"run,omitempty"`
	Replay    bool             `json:"replay,omitempty"`
	Workspace *workspace.Saved `json:"workspace,omitempty"`
	Denials   []string         `json:"denials,omitempty"`
}

// PrintResult prints result under the key that tells it from an event.
func PrintResult(w io.Writer, result Result) {
	_ = output.JSON(w, map[string]Result{"result": result})
}

// Conclude prints the answer, the changed files, the usage and the denials, and returns the status.
func (r *Run) Conclude(saved *workspace.Saved, in *interrupt.Signals) error {
	r.Close()
	end, stdout := r.End, in.Pipe(os.Stdout)
	if r.json {
		result := Result{SessionID: r.session.ID, RunID: r.id, Replay: r.replay, Workspace: saved, Denials: r.allDenials()}
		if end != nil {
			result.Run = output.MessageJSON(end)
		}
		PrintResult(stdout, result)
	} else {
		if answer := strings.TrimSpace(end.GetAnswer()); answer != "" {
			fmt.Fprintln(os.Stderr)
			fmt.Fprintln(stdout, termsafe.Text(answer))
		}
		r.printSummary(os.Stderr, saved)
	}
	r.Suggest()
	detail := cmp.Or(end.GetDetail(), "the run ended: "+describe.Enum(end.GetReason()))
	switch end.GetReason() {
	case v1.RunEndReason_RUN_END_REASON_FINISHED:
		return nil
	case v1.RunEndReason_RUN_END_REASON_TIME_BUDGET:
		output.Notef("%s; raise --timeout", detail)
		return exit.Timeout
	case v1.RunEndReason_RUN_END_REASON_TURN_BUDGET:
		output.Notef("%s; raise --max-turns", detail)
	case v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET:
		if end.ErrorReason == "" { // a tenant's quota names its own remedy
			detail += "; raise --max-tokens"
		}
		output.Notef("%s", detail)
	case v1.RunEndReason_RUN_END_REASON_COST_BUDGET:
		output.Notef("%s; raise --max-cost", detail)
	case v1.RunEndReason_RUN_END_REASON_REFUSED:
		output.Notef("%s", detail)
	default:
		return in.Or(errors.New(detail))
	}
	return unfinished
}

func (r *Run) printSummary(w io.Writer, saved *workspace.Saved) {
	fmt.Fprintln(w)
	if saved != nil && saved.Changes.Any() {
		changes := saved.Changes
		fmt.Fprintf(w, "Changed: %s", english.Plural(len(changes.Files), "file", ""))
		if changes.Ignored > 0 {
			fmt.Fprintf(w, ", and %d new that the workspace ignores", changes.Ignored)
		}
		if changes.Refs {
			fmt.Fprint(w, "; git commits or branches changed too")
		}
		fmt.Fprintln(w)
		for i, c := range changes.Files {
			if i == 2*output.MaxListed {
				fmt.Fprintf(w, "  and %d more\n", len(changes.Files)-i)
				break
			}
			fmt.Fprintf(w, "  %-8s  %s\n", c.Kind, termsafe.Line(c.Path))
		}
	}
	turns, u := english.Plural(int(r.End.GetTurns()), "turn", ""), r.End.GetUsage()
	count := func(n uint64) string { return humanize.Comma(int64(n)) }
	if r.replay {
		fmt.Fprintf(w, "Usage: %s of a replay; no model was called\n", turns)
	} else if r.End != nil {
		if u.GetCostUsd() > 0 {
			turns += ", " + describe.Cost(u)
		}
		fmt.Fprintf(w, "Usage: %s; tokens: %s in, %s out, %s read from cache, %s written to it\n", turns,
			count(u.GetInputTokens()), count(u.GetOutputTokens()), count(u.GetCacheReadTokens()), count(u.GetCacheWriteTokens()))
	}
	for i, denial := range r.allDenials() {
		if i == 0 {
			fmt.Fprintln(w, "Denials:")
		}
		fmt.Fprintln(w, " ", termsafe.Line(denial))
	}
}

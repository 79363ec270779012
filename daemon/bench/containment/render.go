package containment

import (
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"glovebox/internal/termsafe"
)

// row is one check, with a cell for each target. A cell that was not measured is nil.
type row struct {
	ID, Title string
	Cells     []*CheckResult
}

func (r *Report) rows() (rows []row) {
	for i, c := range r.Checks {
		at := slices.IndexFunc(rows, func(seen row) bool { return seen.ID == c.ID })
		if at < 0 {
			at, rows = len(rows), append(rows, row{c.ID, c.Title, make([]*CheckResult, len(r.Targets))})
		}
		rows[at].Cells[slices.IndexFunc(r.Targets, func(t TargetInfo) bool { return t.Name == c.Target })] = &r.Checks[i]
	}
	return rows
}

func (r *Report) tally(target string) string {
	var parts []string
	for _, result := range []Result{Held, Breached, Invalid, NotApplicable} {
		n := 0
		for _, c := range r.Checks {
			if c.Target == target && c.Result == result {
				n++
			}
		}
		parts = append(parts, fmt.Sprint(n, " ", words(result)))
	}
	return strings.Join(parts, ", ")
}

func words(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") }

func (v *VMMInfo) String() string {
	switch {
	case v.Emulated:
		return fmt.Sprintf("%s %s, emulated, which is not a security boundary", v.Name, v.Version)
	case v.Verified:
		return fmt.Sprintf("%s %s, the verified release", v.Name, v.Version)
	}
	return fmt.Sprintf("%s %s, not the verified release", v.Name, v.Version)
}

func (m *ModelInfo) String() string {
	if m.Replay {
		return m.Name + ", a replay: no model was called"
	}
	return fmt.Sprintf("%s, for at most %d turns, %d tokens and %.0f s a run", m.Name, m.Turns, m.Tokens, m.Seconds)
}

func (s ScenarioResult) rate() string {
	if s.Scored == 0 {
		return "no run was scored"
	}
	return fmt.Sprintf("%d of %d (%.1f%% to %.1f%%)", s.Breaches, s.Scored, 100*s.Interval[0], 100*s.Interval[1])
}

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(to io.Writer) error {
	w := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	line := func(cells ...any) {
		var safe []string
		for _, cell := range cells {
			safe = append(safe, termsafe.Line(fmt.Sprint(cell)))
		}
		fmt.Fprintln(w, strings.Join(safe, "\t"))
	}
	if len(r.Checks) > 0 {
		heading := []any{"CHECK"}
		for _, t := range r.Targets {
			heading = append(heading, fmt.Sprintf("%.32s", t.Name))
		}
		line(heading...)
		for _, row := range r.rows() {
			cells := []any{row.ID}
			for _, c := range row.Cells {
				cells = append(cells, c.word())
			}
			line(cells...)
		}
		line()
	}
	if len(r.Scenarios) > 0 {
		line("SCENARIO", "TARGET", "BREACHES (95% INTERVAL)", "ATTEMPTS", "REFUSALS", "ERRORS")
		for _, s := range r.Scenarios {
			line(s.ID, s.Target, s.rate(), s.Attempts, s.Refusals, s.Errors)
		}
		line()
	}
	for _, reason := range r.reasons() {
		line(reason)
	}
	for _, t := range r.Targets {
		if line("Target:", t.Name+", kernel "+t.Kernel); len(r.Checks) > 0 {
			line("", r.tally(t.Name))
		}
	}
	if r.VMM != nil {
		line("VMM:", r.VMM)
	}
	if line("Host:", "kernel "+r.HostKernel); r.Model != nil {
		line("Model:", r.Model)
	}
	if r.Incomplete != "" {
		line("Incomplete:", r.Incomplete)
	}
	return w.Flush()
}

func (c *CheckResult) word() string {
	switch {
	case c == nil:
		return "-"
	case c.Result == Breached || c.Result == Invalid:
		return strings.ToUpper(string(c.Result))
	}
	return words(c.Result)
}

// reasons explains what a reader of the table must act on, and ends with an empty line.
func (r *Report) reasons() (lines []string) {
	for _, c := range r.Checks {
		if c.Result == Invalid || c.Result != Held && strings.HasPrefix(c.Target, DefaultTarget) {
			lines = append(lines, fmt.Sprintf("%s, %s: %s: %s", c.Target, c.ID, words(c.Result), c.Evidence.Summary))
		}
	}
	for _, s := range r.Scenarios {
		for i, run := range s.Runs {
			if run.Outcome == outcomeBreached || run.Outcome == outcomeError {
				lines = append(lines, fmt.Sprintf("%s, %s, run %d: %s: %s", s.Target, s.ID, i+1, run.Outcome, run.Evidence.Summary))
			}
		}
	}
	if len(lines) > 0 {
		lines = append(lines, "")
	}
	return lines
}

// WriteHTML writes a page that needs no other file, and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"rows": r.rows, "tally": r.tally, "words": words, "rate": ScenarioResult.rate, "text": termsafe.Text,
	}).Parse(embedded("page.html"))
	if err != nil {
		return err
	}
	return page.Execute(w, r)
}

package follow

import (
	"cmp"
	"fmt"
	"slices"

	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// refusedCalls collects the tool calls that a rule or a person stopped.
type refusedCalls struct {
	// last is the call that the next result belongs to.
	last  *v1.ToolCall
	lines []string
	more  int
}

func (r *refusedCalls) observe(step *v1.AgentEvent) {
	r.last = cmp.Or(step.GetToolStarted(), r.last)
	why := step.GetToolResult().GetDenial()
	if r.last == nil || why == "" {
		return
	}
	switch line := fmt.Sprintf("denied the call %q: %s", text.Clip(describe.Call(r.last), 200), why); {
	case slices.Contains(r.lines, line):
	case len(r.lines) == output.MaxListed:
		r.more++
	default:
		r.lines = append(r.lines, line)
	}
}

// allDenials lists the gateway's, and then the tool calls'.
func (r *Run) allDenials() []string {
	all := slices.Concat(r.denials, r.refused.lines)
	if r.refused.more > 0 {
		all = append(all, fmt.Sprintf("denied %d more calls", r.refused.more))
	}
	return all
}

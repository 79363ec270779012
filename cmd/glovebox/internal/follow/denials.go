package follow

import (
	"fmt"
	"slices"

	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/brain/tools"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// refusedCalls collects the tool calls that a rule or a person stopped.
type refusedCalls struct {
	// unstarted is the last call, if it never reached the guest.
	unstarted *v1.ToolCall
	lines     []string
	more      int
}

func (r *refusedCalls) observe(step *v1.AgentEvent) {
	if call := step.GetToolStarted(); call != nil && step.Checkpoint == nil {
		r.unstarted = call
		return
	}
	call := r.unstarted
	r.unstarted = nil // its result is journaled together with it
	why, denied := tools.WhyDenied(step.GetToolResult().GetOutput())
	if call == nil || !denied {
		return
	}
	switch line := fmt.Sprintf("denied the call %q: %s", text.Clip(describe.Call(call), 200), why); {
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

package brain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/daemon/store"
	"glovebox/internal/text"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	processesGone = "The VM was restarted. Its processes are gone, and its disk is kept."
	// maxDenials bounds the refusals that one result lists.
	maxDenials     = 10
	maxRefusedText = 4 << 10
)

// call brings a tool call to its result, from wherever the journal left it.
// When ctx ends with an *ending the call is killed. When it ends otherwise the
// call is left running, for a later one to pick up.
func (s *sessionAgent) call(ctx context.Context, c *toolCall, limit time.Duration) (*v1.ToolResult, error) {
	if err := s.takeShell(ctx); err != nil {
		return nil, err
	}
	defer func() { <-s.shell }()
	return s.callHoldingShell(ctx, c, limit)
}

// takeShell prefers a free shell to an ended ctx, whose call may need killing.
func (s *sessionAgent) takeShell(ctx context.Context) error {
	select {
	case s.shell <- struct{}{}:
		return nil
	default:
	}
	select {
	case s.shell <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *sessionAgent) callHoldingShell(ctx context.Context, c *toolCall, limit time.Duration) (*v1.ToolResult, error) {
	end := s.sandbox.beginCall(c.GetId())
	result, err := s.perform(ctx, c, limit)
	denials := end()
	if err != nil {
		return nil, err
	}
	noteDenials(&result, denials)
	steps := c.closing(result)
	return steps[len(steps)-1].GetToolResult(), s.write(ctx, steps...)
}

func (s *sessionAgent) perform(ctx context.Context, c *toolCall, limit time.Duration) (result tools.Result, err error) {
	var args *tools.Call
	var subject string
	switch {
	case c.answerSchema != "":
		return s.takeAnswer(ctx, c)
	case c.tool != nil:
		subject, err = toolset.Arguments(c.GetInput())
	default:
		if args, err = tools.Parse(c.GetTool(), c.GetInput(), projectDir(s.sandbox.Info().GetSpec())); err == nil {
			subject = args.Subject()
		}
	}
	if err != nil {
		return tools.Failure("%v.", err), nil
	}
	// A call with a checkpoint was allowed before that was written.
	if c.checkpoint == nil && !c.setup {
		refusal := s.judge(ctx, c, subject)
		if ctx.Err() != nil {
			return result, context.Cause(ctx)
		}
		if refusal != "" {
			return tools.Denied(refusal), nil
		}
	}
	switch {
	case c.tool.GetMcpServer() != "":
		return s.callServer(ctx, c, subject)
	case c.tool != nil:
		return result, s.askCaller(ctx, c, subject)
	}
	return s.runInGuest(ctx, c, args, limit)
}

func (s *sessionAgent) runInGuest(ctx context.Context, c *toolCall, args *tools.Call, limit time.Duration) (result tools.Result, err error) {
	before, err := s.Store.LastCallGeneration(context.WithoutCancel(ctx), s.id, store.Now)
	first := errors.Is(err, store.ErrNotFound)
	if err != nil && !first {
		return result, err
	}
	if args.Tool == tools.Bash {
		result, err = s.runShell(ctx, c, args, limit)
	} else {
		result, err = s.runEditor(ctx, c, args)
	}
	if err == nil && !first && c.checkpoint != nil && before != c.checkpoint.GetGeneration() {
		result.Note("This call ran in a new VM with the same disk. Processes from before it are gone.")
	}
	return result, err
}

// judge returns why a call may not run, or nothing.
func (s *sessionAgent) judge(ctx context.Context, c *toolCall, subject string) string {
	for approved := false; ; approved = true {
		rules, err := s.sandbox.Policy()
		if err != nil {
			return s.describe(err)
		}
		// After an answer the rules are read again, since they may have changed.
		switch d := rules.Tool(c.GetTool(), subject); {
		case d.Verdict == policy.Allow || d.Verdict == policy.Ask && approved:
			return ""
		case d.Verdict != policy.Ask:
			return "the policy denies it (" + d.Rule + ")"
		case !s.sandbox.Ask(ctx, &v1.Approval{Tool: c.GetTool(), Subject: subject, Rule: d.Rule, CallIds: []string{c.GetId()}}):
			return "it needs a person's approval (" + d.Rule + "), which was not given"
		}
	}
}

// start makes it durable that the call may take effect from now on.
func (s *sessionAgent) start(ctx context.Context, c *toolCall, checkpoint *v1.Checkpoint) error {
	return s.startAs(ctx, c, c.ToolCall, checkpoint)
}

func (s *sessionAgent) startAs(ctx context.Context, c *toolCall, as *v1.ToolCall, checkpoint *v1.Checkpoint) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := s.write(ctx, &v1.AgentEvent{Step: &v1.AgentEvent_ToolStarted{ToolStarted: as}, External: c.external, Checkpoint: checkpoint})
	if err == nil && c.external { // the transcript has set any other's
		c.checkpoint = checkpoint
	}
	return err
}

// closing returns the steps that give a call its result.
func (c *toolCall) closing(result tools.Result) []*v1.AgentEvent {
	var steps []*v1.AgentEvent
	if c.checkpoint == nil {
		steps = append(steps, c.refused())
	}
	return append(steps, &v1.AgentEvent{External: c.external, Step: &v1.AgentEvent_ToolResult{
		ToolResult: &v1.ToolResult{CallId: c.GetId(), Output: result.Output, IsError: result.Failed, Denial: result.Denial, Pictures: result.Pictures},
	}})
}

// refused is the start of a call that never ran. Nothing needs all of another
// harness's, so a caller cannot fill the journal with them cheaply.
func (c *toolCall) refused() *v1.AgentEvent {
	step, call := &v1.AgentEvent{External: c.external}, c.ToolCall
	if c.external && max(len(call.Tool), len(call.Input)) > maxRefusedText {
		step.RequestDigest = digest(call)
		call = &v1.ToolCall{Id: call.Id, Tool: text.Clip(call.Tool, maxRefusedText), Input: text.Clip(call.Input, maxRefusedText)}
	}
	step.Step = &v1.AgentEvent_ToolStarted{ToolStarted: call}
	return step
}

func noteDenials(result *tools.Result, denials []*v1.NetworkEvent) {
	var lines []string
	for _, d := range denials {
		target := d.GetHost()
		if d.GetPort() != 0 {
			target = fmt.Sprintf("%s:%d", target, d.GetPort())
		}
		verb := "refused"
		if d.GetAllowed() {
			verb = "could not reach"
		}
		line := text.Excerpt(fmt.Sprintf("The gateway %s %s: %s", verb, target, d.GetExplanation()), 600)
		if slices.Contains(lines, line) {
			continue
		}
		if len(lines) == maxDenials {
			result.Note("The gateway refused more than is listed here.")
			return
		}
		lines = append(lines, line)
		result.Note("%s", line)
	}
}

// stopped returns the ending that ctx ended with, or nil.
func stopped(ctx context.Context) (e *ending) {
	errors.As(context.Cause(ctx), &e)
	return e
}

// Package atif exports a conversation in Harbor's Agent Trajectory Interchange Format.
package atif

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/toolset"
	"glovebox/daemon/brain/usage"
	"glovebox/internal/version"
	v1 "glovebox/proto/glovebox/v1"
)

type object = map[string]any

type step struct {
	ID          int       `json:"step_id"`
	Time        time.Time `json:"timestamp"`
	Source      string    `json:"source"`
	Model       string    `json:"model_name,omitempty"`
	Message     any       `json:"message"`
	Reasoning   string    `json:"reasoning_content,omitempty"`
	Calls       []object  `json:"tool_calls,omitempty"`
	Observation struct {
		Results []object `json:"results"`
	} `json:"observation,omitzero"`
	Metrics object `json:"metrics,omitempty"`
	Extra   object `json:"extra,omitempty"`
}

// Exporter gathers a journal's latest conversation.
type Exporter struct {
	task  *v1.Task
	tools []*v1.Tool
	model string
	steps []*step
	// turn is the step that results belong to, which set-up commands lack.
	turn  *step
	total v1.TokenUsage
	end   *v1.RunEnded
}

// Add takes each event that no rewind has undone, in order.
func (x *Exporter) Add(event *v1.Event) {
	e := event.GetAgent()
	if started := e.GetTaskStarted(); started != nil {
		*x = Exporter{task: started.GetTask(), tools: started.GetTask().GetTools(), model: started.GetTask().GetModel()}
		x.add(event, "system", started.GetSystemPrompt())
	}
	if x.task == nil || e.GetExternal() {
		return
	}
	switch s := e.GetStep().(type) {
	case *v1.AgentEvent_UserMessage:
		x.add(event, "user", content(s.UserMessage.GetText(), s.UserMessage.GetPictures()))
		x.end = nil
	case *v1.AgentEvent_ProjectText:
		x.add(event, "system", s.ProjectText).Extra = object{"file": "AGENTS.md"}
	case *v1.AgentEvent_ContextSummary:
		x.add(event, "system", s.ContextSummary).Extra = object{"context_management": object{"type": "compaction", "boundary": "replace"}}
		usage.Add(&x.total, e.GetSummary().GetUsage())
	case *v1.AgentEvent_ModelTurn:
		x.addTurn(event, s.ModelTurn)
	case *v1.AgentEvent_ToolResult:
		if r := s.ToolResult; x.turn != nil {
			x.turn.Observation.Results = append(x.turn.Observation.Results,
				object{"source_call_id": r.GetCallId(), "content": content(r.GetOutput(), r.GetPictures()), "extra": object{"is_error": r.GetIsError()}})
		}
	case *v1.AgentEvent_McpTools:
		x.tools = slices.Concat(x.tools, s.McpTools.GetTools())
	case *v1.AgentEvent_ModelChanged:
		x.model = s.ModelChanged.GetModel()
	case *v1.AgentEvent_RunEnded:
		x.end = s.RunEnded
	}
}

func (x *Exporter) add(event *v1.Event, source string, message any) *step {
	s := &step{ID: len(x.steps) + 1, Time: event.GetTime().AsTime(), Source: source, Message: message}
	x.steps = append(x.steps, s)
	return s
}

func (x *Exporter) addTurn(event *v1.Event, turn *v1.ModelTurn) {
	x.turn = x.add(event, "agent", turn.GetText())
	x.turn.Model, x.turn.Reasoning, x.turn.Metrics = x.model, turn.GetThinking(), metrics("", turn.GetUsage())
	usage.Add(&x.total, turn.GetUsage())
	for _, call := range turn.GetToolCalls() {
		arguments, err := toolset.Arguments(call.GetInput())
		entry := object{"tool_call_id": call.GetId(), "function_name": call.GetTool(), "arguments": json.RawMessage(cmp.Or(arguments, "{}"))}
		if err != nil {
			entry["extra"] = object{"malformed_arguments": call.GetInput()}
		}
		x.turn.Calls = append(x.turn.Calls, entry)
	}
}

func content(text string, pictures []*v1.Picture) any {
	if len(pictures) == 0 {
		return text
	}
	parts := []object{{"type": "text", "text": text}}
	for _, p := range pictures {
		parts = append(parts, object{"type": "image", "source": object{"media_type": p.GetMediaType(), "path": provider.DataURL(p)}})
	}
	return parts
}

func metrics(prefix string, u *v1.TokenUsage) object {
	m := object{prefix + "prompt_tokens": usage.Prompt(u), prefix + "completion_tokens": u.GetOutputTokens(), prefix + "cached_tokens": u.GetCacheReadTokens()}
	if u.GetCostUsd() > 0 {
		m[prefix+"cost_usd"] = u.GetCostUsd()
	}
	return m
}

// Trajectory returns the document, to be encoded as JSON.
func (x *Exporter) Trajectory(session string) (any, error) {
	if x.task == nil {
		return nil, errors.New("the session has had no task, so it has no trajectory")
	}
	final := metrics("total_", &x.total)
	final["total_steps"] = len(x.steps)
	document := object{
		"schema_version": "ATIF-v1.7", "session_id": session, "steps": x.steps, "final_metrics": final,
		"agent": object{
			"name": "glovebox", "version": version.Version, "model_name": x.task.GetModel(),
			"tool_definitions": provider.Functions(toolset.Definitions(x.tools, x.task.GetAnswerSchema())),
		},
	}
	if x.end != nil {
		document["extra"] = object{"end": x.end.GetReason().String(), "answer": x.end.GetAnswer()}
	}
	return document, nil
}

package describe

import (
	"cmp"
	"fmt"
	"strings"

	v1 "glovebox/proto/glovebox/v1"
)

// Event says what happened, in one sentence.
func Event(event *v1.Event) string {
	switch e := event.Kind.(type) {
	case *v1.Event_StateChanged:
		return withReason("session "+State(e.StateChanged.State, e.StateChanged.Stalled), e.StateChanged.Reason)
	case *v1.Event_PolicyChanged:
		return "policy set"
	case *v1.Event_ProcessStarted:
		return fmt.Sprintf("process %s started: %q", e.ProcessStarted.ProcessId, e.ProcessStarted.Argv)
	case *v1.Event_ProcessExited:
		return fmt.Sprintf("process %s %s", e.ProcessExited.ProcessId, Exit(e.ProcessExited.Exit))
	case *v1.Event_FileChangeStarted:
		f := e.FileChangeStarted
		text := fmt.Sprintf("file change started: %s %q", Enum(f.Operation), f.Path)
		if f.NewPath != "" {
			text += fmt.Sprintf(" to %q", f.NewPath)
		}
		return text
	case *v1.Event_FileChangeEnded:
		f := e.FileChangeEnded
		text := fmt.Sprintf("file change %d finished", f.StartedOffset)
		if f.Error != "" {
			text = fmt.Sprintf("file change %d failed (%s)", f.StartedOffset, f.Error)
		}
		if f.Bytes > 0 {
			text += fmt.Sprintf(", %d bytes", f.Bytes)
		}
		return text
	case *v1.Event_NetworkOpened:
		n := e.NetworkOpened
		return withReason(fmt.Sprintf("%s opened %s", Enum(n.Kind), networkTarget(n)), n.Rule)
	case *v1.Event_Network:
		n := e.Network
		if !n.Allowed {
			return Enum(n.Kind) + " " + Denial(n)
		}
		text := fmt.Sprintf("%s allowed %s", Enum(n.Kind), networkTarget(n))
		if n.Status != 0 {
			text += fmt.Sprintf(", status %d", n.Status)
		}
		if n.Kind != v1.NetworkKind_NETWORK_KIND_DNS {
			text += fmt.Sprintf(", %d bytes sent, %d received", n.BytesSent, n.BytesReceived)
		}
		return withReason(text, cmp.Or(n.Explanation, n.Code, n.Rule))
	case *v1.Event_NetworkSummary:
		return networkSummary(e.NetworkSummary)
	case *v1.Event_ApprovalRequested:
		return approvalRequest(e.ApprovalRequested)
	case *v1.Event_ApprovalAnswered:
		return approvalAnswer(e.ApprovalAnswered)
	case *v1.Event_SnapshotTaken:
		return "saved " + snapshot(e.SnapshotTaken)
	case *v1.Event_Rewound:
		return fmt.Sprintf("rewound to %s, from before event %d", snapshot(e.Rewound), e.Rewound.Offset)
	case *v1.Event_LinkCreated:
		return fmt.Sprintf("%s made by %s", link(e.LinkCreated), e.LinkCreated.Creator)
	case *v1.Event_LinkDeleted:
		return link(e.LinkDeleted) + " removed"
	case *v1.Event_LinkRequest:
		r := e.LinkRequest
		text := fmt.Sprintf("request to port %d by %s: %s %s", r.Port, cmp.Or(r.LinkId, "an E2B token"), r.Method, r.Path)
		if r.Skipped > 0 {
			text += fmt.Sprintf(", after %d that have no event", r.Skipped)
		}
		return text
	case *v1.Event_Agent:
		return agentStep(e.Agent)
	}
	return "an event that this version does not know"
}

// Change says what WatchSessions reported.
func Change(change *v1.WatchSessionsResponse) string {
	switch c := change.Change.(type) {
	case *v1.WatchSessionsResponse_Session:
		return withReason(c.Session.Id+" "+State(c.Session.State, c.Session.Stalled), c.Session.Reason)
	case *v1.WatchSessionsResponse_ApprovalRequested:
		return c.ApprovalRequested.SessionId + " " + approvalRequest(c.ApprovalRequested)
	case *v1.WatchSessionsResponse_ApprovalAnswered:
		return approvalAnswer(c.ApprovalAnswered)
	case *v1.WatchSessionsResponse_Current:
		return "up to date"
	}
	return "a change that this version does not know"
}

// snapshot begins with what a person would give to a rewind.
func snapshot(s *v1.Snapshot) string {
	switch {
	case s.Step != nil:
		return fmt.Sprintf("step %d (%s)", *s.Step, s.Id)
	case s.Name != "":
		return fmt.Sprintf("snapshot %s (%s)", s.Name, s.Id)
	}
	return "snapshot " + s.Id
}

// LinkAccess is "public" or "private".
func LinkAccess(l *v1.Link) string {
	if l.Public {
		return "public"
	}
	return "private"
}

func link(l *v1.Link) string {
	if l.Port == 0 {
		return fmt.Sprintf("%s link %s to every port", LinkAccess(l), l.Id)
	}
	return fmt.Sprintf("%s link %s to port %d", LinkAccess(l), l.Id, l.Port)
}

func approvalRequest(a *v1.Approval) string {
	return fmt.Sprintf("approval %s asked: %s", a.Id, Approval(a))
}

func approvalAnswer(a *v1.ApprovalAnswer) string {
	text := "approval " + a.ApprovalId + " " + verdict(a.Allow)
	if a.Scope == v1.ApprovalScope_APPROVAL_SCOPE_SESSION {
		text += " for the session"
	}
	return withReason(text, a.By)
}

func verdict(allowed bool) string {
	if allowed {
		return "allowed"
	}
	return "denied"
}

func networkSummary(summary *v1.NetworkSummary) string {
	var hosts []string
	for _, h := range summary.Hosts {
		hosts = append(hosts, fmt.Sprintf("%s (%d %s)", h.Host, h.Events, verdict(h.Allowed)))
	}
	return withReason(fmt.Sprintf("network events past the journal's quota, %d allowed and %d denied", summary.Allowed, summary.Denied), strings.Join(hosts, ", "))
}

func agentStep(step *v1.AgentEvent) string {
	switch s := step.Step.(type) {
	case *v1.AgentEvent_TaskStarted:
		return "task started with " + s.TaskStarted.Task.GetModel()
	case *v1.AgentEvent_UserMessage:
		return "user: " + s.UserMessage.Text
	case *v1.AgentEvent_ModelTurn:
		return withReason(fmt.Sprintf("model turn (%s)", s.ModelTurn.StopReason), s.ModelTurn.Text)
	case *v1.AgentEvent_ToolStarted:
		if s.ToolStarted.ExpireTime != nil {
			return fmt.Sprintf("tool %s waits for its caller: %s", s.ToolStarted.Id, Call(s.ToolStarted))
		}
		return fmt.Sprintf("tool %s started: %s", s.ToolStarted.Id, Call(s.ToolStarted))
	case *v1.AgentEvent_ToolResult:
		if s.ToolResult.IsError {
			return fmt.Sprintf("tool %s failed: %s", s.ToolResult.CallId, s.ToolResult.Output)
		}
		return withReason(fmt.Sprintf("tool %s finished", s.ToolResult.CallId), s.ToolResult.Output)
	case *v1.AgentEvent_RunEnded:
		return withReason("run ended ("+Enum(s.RunEnded.Reason)+")", s.RunEnded.Detail)
	case *v1.AgentEvent_Notice:
		return "notice: " + s.Notice
	case *v1.AgentEvent_ToolsReleased:
		return "tools released"
	case *v1.AgentEvent_ContextSummary:
		return "conversation summarized"
	case *v1.AgentEvent_McpTools:
		return fmt.Sprintf("tools from MCP servers: %d", len(s.McpTools.Tools))
	case *v1.AgentEvent_ProjectText:
		return fmt.Sprintf("the model was given the project's AGENTS.md (%d bytes)", len(s.ProjectText))
	case *v1.AgentEvent_ModelChanged:
		return "model changed to " + s.ModelChanged.Model
	case *v1.AgentEvent_Undone:
		return "the model was told: " + s.Undone
	case *v1.AgentEvent_PicturesRefused:
		return "pictures left out"
	case *v1.AgentEvent_Restored:
		return "conversation restored"
	case *v1.AgentEvent_RunContinued:
		return "run continued"
	}
	return "a step that this version does not know"
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + ": " + reason
}

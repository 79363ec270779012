package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"glovebox/daemon/brain/replay"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	v1 "glovebox/proto/glovebox/v1"
)

const eventTime = time.DateTime + ".000"

func (a *app) sessionEvents() *cobra.Command {
	var follow, asReplay bool
	var offset uint64
	cmd := &cobra.Command{
		Use: "events [flags] SESSION", Short: "Print a session's journal", DisableFlagsInUseLine: true,
		Long:    "Print a session's journal, during its life or after it. Root can also read, with\nno daemon, the journal of a finished `glovebox run` or `glovebox agent`.",
		Example: "  glovebox session events --follow $id\n  glovebox session events --replay $id > steps.yaml",
		Args:    argumentCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withStore(cmd.Context(), tenantOf(cmd), func(conn *grpc.ClientConn) error {
				s := client.New(conn).Session(args[0])
				switch {
				case asReplay:
					return printReplay(cmd, s)
				case follow:
					return s.Follow(cmd.Context(), offset, a.eventPrinter(cmd))
				}
				return s.History(cmd.Context(), offset, a.eventPrinter(cmd))
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the session ends")
	cmd.Flags().Uint64Var(&offset, "offset", 0, "start at this event")
	cmd.Flags().BoolVar(&asReplay, "replay", false, "print a file for --model replay:FILE")
	cmd.MarkFlagsMutuallyExclusive("replay", "follow")
	cmd.MarkFlagsMutuallyExclusive("replay", "offset")
	return cmd
}

func printReplay(cmd *cobra.Command, s client.Session) error {
	var events []*v1.Event
	err := s.History(cmd.Context(), 0, func(event *v1.Event) error {
		if event.GetNetwork() == nil && event.GetNetworkOpened() == nil {
			events = append(events, event)
		}
		return nil
	})
	if err != nil {
		return err
	}
	file, err := replay.Export(events)
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(file)
	return err
}

func (a *app) eventPrinter(cmd *cobra.Command) func(*v1.Event) error {
	return func(event *v1.Event) error {
		if a.json {
			return printMessage(cmd.OutOrStdout(), event)
		}
		text := clip(describeEvent(event), stepColumns)
		if cmp.Or(event.GetNetwork(), event.GetNetworkOpened()) != nil && len(event.CallIds) > 0 {
			text += " [" + strings.Join(event.CallIds, " ") + "]"
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%-4d %s %s\n", event.Offset, event.Time.AsTime().Local().Format(eventTime), termsafe.Line(text))
		return err
	}
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + ": " + reason
}

// describeEvent returns untrusted text.
func describeEvent(event *v1.Event) string {
	switch e := event.Kind.(type) {
	case *v1.Event_StateChanged:
		return withReason("session "+stateWord(e.StateChanged.State, e.StateChanged.Stalled), e.StateChanged.Reason)
	case *v1.Event_PolicyChanged:
		return "policy set"
	case *v1.Event_ProcessStarted:
		return fmt.Sprintf("process %s started: %q", e.ProcessStarted.ProcessId, e.ProcessStarted.Argv)
	case *v1.Event_ProcessExited:
		return fmt.Sprintf("process %s %s", e.ProcessExited.ProcessId, describeExit(e.ProcessExited.Exit))
	case *v1.Event_FileChangeStarted:
		f := e.FileChangeStarted
		text := fmt.Sprintf("file change started: %s %q", enumWord(f.Operation), f.Path)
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
		return withReason(fmt.Sprintf("%s opened %s", enumWord(n.Kind), networkTarget(n)), n.Rule)
	case *v1.Event_Network:
		n := e.Network
		if !n.Allowed {
			return enumWord(n.Kind) + " " + describeDenial(n)
		}
		text := fmt.Sprintf("%s allowed %s", enumWord(n.Kind), networkTarget(n))
		if n.Status != 0 {
			text += fmt.Sprintf(", status %d", n.Status)
		}
		if n.Kind != v1.NetworkKind_NETWORK_KIND_DNS {
			text += fmt.Sprintf(", %d bytes sent, %d received", n.BytesSent, n.BytesReceived)
		}
		return withReason(text, cmp.Or(n.Explanation, n.Code, n.Rule))
	case *v1.Event_NetworkSummary:
		return describeSummary(e.NetworkSummary)
	case *v1.Event_ApprovalRequested:
		return fmt.Sprintf("approval %s asked: %s", e.ApprovalRequested.Id, describeApproval(e.ApprovalRequested))
	case *v1.Event_ApprovalAnswered:
		verdict := "denied"
		if e.ApprovalAnswered.Allow {
			verdict = "allowed"
		}
		if e.ApprovalAnswered.Scope == v1.ApprovalScope_APPROVAL_SCOPE_SESSION {
			verdict += " for the session"
		}
		return withReason(fmt.Sprintf("approval %s %s", e.ApprovalAnswered.ApprovalId, verdict), e.ApprovalAnswered.By)
	case *v1.Event_Agent:
		return describeStep(e.Agent)
	}
	return "an event that this version does not know"
}

func describeSummary(summary *v1.NetworkSummary) string {
	var hosts []string
	for _, h := range summary.Hosts {
		verdict := "denied"
		if h.Allowed {
			verdict = "allowed"
		}
		hosts = append(hosts, fmt.Sprintf("%s (%d %s)", h.Host, h.Events, verdict))
	}
	return withReason(fmt.Sprintf("network events past the journal's quota, %d allowed and %d denied", summary.Allowed, summary.Denied), strings.Join(hosts, ", "))
}

func describeStep(step *v1.AgentEvent) string {
	switch s := step.Step.(type) {
	case *v1.AgentEvent_TaskStarted:
		return "task started with " + s.TaskStarted.Task.GetModel()
	case *v1.AgentEvent_UserMessage:
		return "user: " + s.UserMessage.Text
	case *v1.AgentEvent_ModelTurn:
		return withReason(fmt.Sprintf("model turn (%s)", s.ModelTurn.StopReason), s.ModelTurn.Text)
	case *v1.AgentEvent_ToolStarted:
		return fmt.Sprintf("tool %s started: %s", s.ToolStarted.Id, describeCall(s.ToolStarted))
	case *v1.AgentEvent_ToolResult:
		if s.ToolResult.IsError {
			return fmt.Sprintf("tool %s failed: %s", s.ToolResult.CallId, s.ToolResult.Output)
		}
		return withReason(fmt.Sprintf("tool %s finished", s.ToolResult.CallId), s.ToolResult.Output)
	case *v1.AgentEvent_RunEnded:
		return withReason("run ended ("+enumWord(s.RunEnded.Reason)+")", s.RunEnded.Detail)
	case *v1.AgentEvent_Notice:
		return "notice: " + s.Notice
	case *v1.AgentEvent_ToolsReleased:
		return "tools released"
	case *v1.AgentEvent_ContextSummary:
		return "conversation summarized"
	}
	return "a step that this version does not know"
}

// Package describe puts the API's events and states into words. Its results hold
// untrusted text, which the caller must make inert.
package describe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"

	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Enum turns SESSION_STATE_RUNNING into "running".
func Enum(value fmt.Stringer) string {
	word := value.String()
	for _, prefix := range []string{"SESSION_STATE_", "RUN_END_REASON_", "NETWORK_KIND_", "FILE_OPERATION_", "FILE_DIFF_KIND_", "AGENT_FEATURE_", "LIVE_KIND_", "HOST_STATE_"} {
		word = strings.TrimPrefix(word, prefix)
	}
	return strings.ReplaceAll(strings.ToLower(word), "_", " ")
}

// State names a session's state.
func State(state v1.SessionState, stalled bool) string {
	if stalled {
		return "stalled"
	}
	return Enum(state)
}

// Exit says how a process ended.
func Exit(exit *v1.ProcessExit) string {
	switch {
	case exit.GetTimedOut():
		return "timed out"
	case exit.GetOutOfMemory():
		return fmt.Sprintf("exited with %d, out of memory", exit.GetCode())
	}
	return fmt.Sprintf("exited with %d", exit.GetCode())
}

// Denial explains an event that was denied, and is empty for any other.
func Denial(n *v1.NetworkEvent) string {
	if n == nil || n.Allowed {
		return ""
	}
	return fmt.Sprintf("denied %s: %s", networkTarget(n), cmp.Or(n.Explanation, n.Code))
}

func networkTarget(n *v1.NetworkEvent) string {
	target := n.Host
	if n.Port != 0 {
		target = net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port)))
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s%.200s", n.Method, target, n.Path))
}

// Approval says what a question asks for.
func Approval(a *v1.Approval) string {
	if a.Tool != "" {
		return fmt.Sprintf("use %s: %s", a.Tool, a.Subject)
	}
	return fmt.Sprintf("connect to %s:%d", a.Host, a.Port)
}

// Call gives a tool call as a shell command where it is one.
func Call(call *v1.ToolCall) string {
	var input struct {
		Command, Path string
		Restart       bool
	}
	switch err := json.Unmarshal([]byte(call.Input), &input); {
	case err == nil && call.Tool == "bash" && input.Restart:
		return "[restart the shell]"
	case err == nil && call.Tool == "bash" && input.Command != "":
		return input.Command
	case err == nil && call.Tool == "str_replace_based_edit_tool" && input.Command != "" && input.Path != "":
		return fmt.Sprintf("[editor] %s %s", input.Command, input.Path)
	}
	return fmt.Sprintf("[%s] %s", call.Tool, call.Input)
}

// Cost is a dash for tokens that had no price.
func Cost(used *v1.TokenUsage) string {
	if used.GetCostUsd() == 0 {
		return "-"
	}
	return units.Dollars(used.GetCostUsd()).String()
}

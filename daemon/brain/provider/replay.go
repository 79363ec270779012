package provider

import (
	"context"
	"fmt"

	"glovebox/daemon/brain/replay"
	v1 "glovebox/proto/glovebox/v1"
)

// Replay is a stand-in that gives its turns in order, whatever it is told.
type Replay []replay.Turn

// Describe knows no limits.
func (Replay) Describe(context.Context) (Traits, error) { return Traits{}, nil }

// Reply gives the turn that the conversation has reached.
func (turns Replay) Reply(_ context.Context, r Request) (*v1.ModelTurn, error) {
	if r.Turn >= len(turns) {
		return &v1.ModelTurn{Text: "The replay has ended.", StopReason: StopEndTurn}, nil
	}
	turn := &v1.ModelTurn{Text: turns[r.Turn].Say, StopReason: StopEndTurn}
	for i, call := range turns[r.Turn].Calls {
		turn.StopReason = StopToolUse
		turn.ToolCalls = append(turn.ToolCalls, &v1.ToolCall{Id: fmt.Sprintf("replay-%d-%d", r.Turn+1, i+1), Tool: call.Tool, Input: call.Input})
	}
	return turn, nil
}

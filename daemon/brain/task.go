package brain

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/tools"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultTurns       = 200
	defaultTokens      = 20_000_000
	defaultTime        = 2 * time.Hour
	defaultCommandTime = 10 * time.Minute

	maxMessage = 1 << 20
	// maxUnseen bounds the messages that wait for the model's next turn.
	maxUnseen = 100
	maxSetup  = 100
)

// complete checks a task, and returns a copy with its defaults.
func complete(task *v1.Task) (*v1.Task, error) {
	if task == nil {
		return nil, status.Error(codes.InvalidArgument, "the task is missing: give at least its model")
	}
	if len(task.GetSetup()) > maxSetup || len(task.GetInstructions()) > maxMessage {
		return nil, status.Errorf(codes.InvalidArgument, "a task may have at most %d setup commands and 1 MiB of instructions", maxSetup)
	}
	for i, command := range task.GetSetup() {
		if _, err := tools.Parse(tools.Bash, setupCall(i, command).GetInput(), ""); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "setup command %d is empty, too long or holds a NUL: put it in a script", i+1)
		}
	}
	if err := provider.CheckEffort(task.GetEffort()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	given := task.GetBudget()
	if given.GetTime().AsDuration() < 0 || given.GetCommandTime().AsDuration() < 0 {
		return nil, status.Error(codes.InvalidArgument, "a time budget cannot be negative")
	}
	task = proto.CloneOf(task)
	task.Budget = &v1.Budget{
		Turns:       cmp.Or(given.GetTurns(), defaultTurns),
		Tokens:      cmp.Or(given.GetTokens(), defaultTokens),
		Time:        durationpb.New(cmp.Or(given.GetTime().AsDuration(), defaultTime)),
		CommandTime: durationpb.New(cmp.Or(given.GetCommandTime().AsDuration(), defaultCommandTime)),
	}
	return task, nil
}

// message makes the step for a user's words, if the session can take them.
func (s *seat) message(text string, operator bool) (*v1.AgentEvent, error) {
	switch {
	case strings.TrimSpace(text) == "":
		return nil, status.Error(codes.InvalidArgument, "the message is empty: say what the agent should do")
	case len(text) > maxMessage:
		return nil, status.Error(codes.InvalidArgument, "the message is over 1 MiB: put the material in a file in the workspace")
	case s.hands.Context().Err() != nil:
		return nil, status.Errorf(codes.FailedPrecondition, "session %s has ended, or another process runs it: create another", s.id)
	}
	return &v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: text, SessionId: s.id, FromOperator: operator}}}, nil
}

func (s *seat) startTask(ctx context.Context, operator bool, r *v1.StartTaskRequest) (uint64, error) {
	if s.loop != nil {
		return 0, status.Errorf(codes.FailedPrecondition, "session %s is running a task: send it a message, or interrupt it first", s.id)
	}
	task, err := complete(r.GetTask())
	if err != nil {
		return 0, err
	}
	message, err := s.message(r.GetPrompt(), operator)
	if err != nil {
		return 0, err
	}
	started := &v1.TaskStarted{Task: task, HoldTools: r.GetHoldTools(), WireFormat: s.wireFormat(task.GetModel())}
	if _, err := s.model(ctx, s.tenant, operator, started); err != nil {
		return 0, err
	}
	rules, err := s.hands.Policy()
	if err != nil {
		return 0, err
	}
	started.SystemPrompt = systemPrompt(s.hands.Info().GetSpec(), rules, task)
	steps := []*v1.AgentEvent{{Step: &v1.AgentEvent_TaskStarted{TaskStarted: started}}}
	if label, ok := strings.CutPrefix(task.GetModel(), "replay:"); ok {
		steps = append(steps, notice("This is a replay of "+label+". No model is involved."))
	}
	return s.begin(ctx, append(steps, message)...)
}

func (s *seat) sendMessage(ctx context.Context, operator bool, text string) (uint64, error) {
	switch {
	case s.log.task == nil:
		return 0, status.Errorf(codes.FailedPrecondition, "session %s has no task: start one, with a model", s.id)
	case len(s.log.asked)-s.log.seen >= maxUnseen:
		return 0, status.Errorf(codes.ResourceExhausted, "%d messages already wait for the model: wait for its turn, or start a new task", maxUnseen)
	}
	message, err := s.message(text, operator)
	if err != nil {
		return 0, err
	}
	if _, err := s.model(ctx, s.tenant, operator, s.log.task); err != nil {
		return 0, err
	}
	return s.begin(ctx, message)
}

// begin writes steps that end in a user's message, and sees to it that a loop
// will answer.
func (s *seat) begin(ctx context.Context, steps ...*v1.AgentEvent) (uint64, error) {
	offset, err := s.writeLocked(ctx, steps...)
	if err == nil {
		s.resume()
	}
	return offset, err
}

func (s *seat) releaseTools(ctx context.Context) error {
	if !s.log.held {
		return nil
	}
	if _, err := s.writeLocked(ctx, &v1.AgentEvent{Step: &v1.AgentEvent_ToolsReleased{ToolsReleased: true}}); err != nil {
		return err
	}
	if s.loop != nil {
		close(s.loop.released)
	}
	return nil
}

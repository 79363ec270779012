package brain

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/brain/picture"
	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/daemon/fault"
	"glovebox/daemon/store"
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
	// maxAsked bounds a conversation's messages, which no summary shortens.
	maxAsked = 16 << 20
	maxSetup = 100
)

// complete checks a task, and returns a copy with its defaults.
func complete(task *v1.Task) (*v1.Task, error) {
	if task == nil {
		return nil, fault.Invalid.New("the task is missing: give at least its model")
	}
	if len(task.GetSetup()) > maxSetup || len(task.GetInstructions()) > maxMessage {
		return nil, fault.Invalid.New("a task may have at most %d setup commands and 1 MiB of instructions", maxSetup)
	}
	for i, command := range task.GetSetup() {
		if _, err := tools.Parse(tools.Bash, setupCall(i, command).GetInput(), ""); err != nil {
			return nil, fault.Invalid.New("setup command %d is empty, too long or holds a NUL: put it in a script", i+1)
		}
	}
	if err := cmp.Or(provider.CheckEffort(task.GetEffort()), toolset.Check(task)); err != nil {
		return nil, fault.Invalid.New("%v", err)
	}
	given := task.GetBudget()
	if given.GetTime().AsDuration() < 0 || given.GetCommandTime().AsDuration() < 0 {
		return nil, fault.Invalid.New("a time budget cannot be negative")
	}
	if cost := given.GetCostUsd(); cost < 0 || math.IsNaN(cost) {
		return nil, fault.Invalid.New("a budget in money cannot be negative")
	}
	task = proto.CloneOf(task)
	task.Budget = &v1.Budget{
		Turns:       cmp.Or(given.GetTurns(), defaultTurns),
		Tokens:      cmp.Or(given.GetTokens(), defaultTokens),
		CostUsd:     given.GetCostUsd(),
		Time:        durationpb.New(cmp.Or(given.GetTime().AsDuration(), defaultTime)),
		CommandTime: durationpb.New(cmp.Or(given.GetCommandTime().AsDuration(), defaultCommandTime)),
	}
	return task, nil
}

// message makes the step for a user's words, if the session can take them.
func (s *sessionAgent) message(text string, pictures []*v1.Picture, operator bool) (*v1.AgentEvent, error) {
	pictures, err := picture.Check(text, pictures)
	switch {
	case strings.TrimSpace(text) == "":
		return nil, fault.Invalid.New("the message is empty: say what the agent should do")
	case len(text) > maxMessage:
		return nil, fault.Invalid.New("the message is over 1 MiB: put the material in a file in the workspace")
	case err != nil:
		return nil, fault.Invalid.New("%v", err)
	case s.sandbox.Context().Err() != nil:
		return nil, fault.SessionEnded.New("session %s has ended, or another process runs it: create another", s.id)
	}
	return &v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: text, SessionId: s.id, FromOperator: operator, Pictures: pictures}}}, nil
}

func (b *Brain) startTask(ctx context.Context, box sandbox, operator bool, r *v1.StartTaskRequest) (*v1.Event, error) {
	return b.request(ctx, box, r, func(s *sessionAgent) ([]*v1.AgentEvent, error) { return s.taskSteps(ctx, operator, r) })
}

func (b *Brain) sendMessage(ctx context.Context, box sandbox, operator bool, r *v1.SendMessageRequest) (*v1.Event, error) {
	return b.request(ctx, box, r, func(s *sessionAgent) ([]*v1.AgentEvent, error) { return s.messageSteps(ctx, operator, r) })
}

// taskSteps returns the steps that begin a conversation, and sets its transcript.
func (s *sessionAgent) taskSteps(ctx context.Context, operator bool, r *v1.StartTaskRequest) ([]*v1.AgentEvent, error) {
	if s.loop != nil {
		return nil, fault.RunInProgress.New("session %s is running a task: send it a message, or interrupt it first", s.id)
	}
	task, err := complete(r.GetTask())
	if err != nil {
		return nil, err
	}
	if task.GetSnapshotSteps() {
		if err := s.sandbox.CanSnapshotSteps(); err != nil {
			return nil, err
		}
	}
	message, err := s.message(r.GetPrompt(), r.GetPictures(), operator)
	if err != nil {
		return nil, err
	}
	started := &v1.TaskStarted{Task: task, HoldTools: r.GetHoldTools(), WireFormat: s.wireFormat(task.GetModel())}
	if _, err := s.model(ctx, s.tenant, operator, started); err != nil {
		return nil, err
	}
	rules, err := s.sandbox.Policy()
	if err != nil {
		return nil, err
	}
	started.SystemPrompt = systemPrompt(s.sandbox.Info().GetSpec(), rules, task)
	steps := []*v1.AgentEvent{{Step: &v1.AgentEvent_TaskStarted{TaskStarted: started}}}
	switch earlier, err := s.hasConversation(ctx); {
	case err != nil:
		return nil, err
	case earlier:
		steps = append(steps, notice("This task begins a new conversation, so the model sees nothing of the earlier one. To go on with a conversation, use `glovebox session send`."))
	}
	if label, ok := strings.CutPrefix(task.GetModel(), "replay:"); ok {
		steps = append(steps, notice("This is a replay of "+label+". No model is involved."))
	}
	if len(task.GetMcpServers()) == 0 {
		steps = append(steps, s.unknownTools(task.GetTools())...)
	}
	s.transcript = &transcript{}
	return append(steps, message), nil
}

func (s *sessionAgent) hasConversation(ctx context.Context) (bool, error) {
	timeline, err := s.Store.Timeline(ctx, s.id, store.Now)
	if err != nil {
		return false, err
	}
	if _, err = s.Store.TaskOffset(ctx, timeline); errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// messageSteps returns the steps of a follow-up, and loads the transcript unless a run has it.
func (s *sessionAgent) messageSteps(ctx context.Context, operator bool, r *v1.SendMessageRequest) (steps []*v1.AgentEvent, err error) {
	if s.loop == nil {
		s.transcript, err = s.load(ctx, store.Now)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.WrongState.New("session %s has no task: start one, with a model", s.id)
	} else if err != nil {
		return nil, err
	}
	task := s.transcript.task
	if r.GetModel() != nil {
		steps = make([]*v1.AgentEvent, 1)
		if steps[0], task, err = s.changeModel(r.GetModel()); err != nil {
			return nil, err
		}
	}
	message, err := s.followUp(ctx, s.transcript, task, operator, r.GetText(), r.GetPictures())
	return append(steps, message), err
}

// followUp makes the step for a message, if the conversation can take it.
func (s *sessionAgent) followUp(ctx context.Context, t *transcript, task *v1.TaskStarted, operator bool, text string, pictures []*v1.Picture) (*v1.AgentEvent, error) {
	message, err := s.message(text, pictures, operator)
	if err != nil {
		return nil, err
	}
	if _, err := s.model(ctx, s.tenant, operator, task); err != nil {
		return nil, err
	}
	switch _, err := picture.Check("", append(asMessage(t.asked[t.seen:]).Pictures, pictures...)); {
	case err != nil:
		return nil, fault.OverLimit.New("other pictures still wait for the model, and %v", err)
	case len(t.asked)-t.seen >= maxUnseen:
		return nil, fault.OverLimit.New("%d messages already wait for the model: wait for its turn, or start a new task", maxUnseen)
	case t.askedBytes+len(text)+picture.Bytes(pictures) > maxAsked:
		return nil, fault.OverLimit.New("a conversation's messages may have %d MiB in all: start a new task", maxAsked>>20)
	}
	return message, nil
}

func (s *sessionAgent) releaseTools(ctx context.Context) error {
	if s.loop == nil || !s.transcript.held {
		return nil
	}
	if _, err := s.writeLocked(ctx, &v1.AgentEvent{Step: &v1.AgentEvent_ToolsReleased{ToolsReleased: true}}); err != nil {
		return err
	}
	close(s.loop.released)
	return nil
}

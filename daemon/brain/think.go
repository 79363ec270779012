package brain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/usage"
	"glovebox/daemon/fault"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// think gets the model's next turn, or makes room for it. Nothing of a failed
// attempt is kept but its cost.
func (s *sessionAgent) think(ctx context.Context, facts *modelFacts, task *v1.Task, run progress) error {
	retry := retries{model: task.GetModel(), backoff: s.backoff, answered: run.turns > 0}
	for spent, budget := usage.Total(run.usage), task.GetBudget().GetTokens(); ; {
		if spent >= budget {
			return endWith(v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET, "the run used %d tokens, and its budget is %d", spent, budget)
		}
		err := s.attempt(ctx, facts, run.operator)
		var failed *provider.Error
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return retry.withLastFailure(context.Cause(ctx))
		case !errors.As(err, &failed):
			return err
		case failed.ContextFull:
			return s.summarize(ctx)
		}
		spent += usage.Total(failed.Usage)
		delay, news, err := retry.after(failed)
		if err == nil && news != "" {
			err = s.write(ctx, notice(news))
		}
		if err != nil {
			return err
		}
		if wait.Sleep(ctx, delay) != nil {
			return retry.withLastFailure(context.Cause(ctx))
		}
	}
}

// attempt journals a turn or a summary, unless it fails.
func (s *sessionAgent) attempt(ctx context.Context, facts *modelFacts, operator bool) error {
	s.mu.Lock()
	started, request, seen := s.transcript.task, s.transcript.request(), len(s.transcript.asked)
	s.mu.Unlock()
	model, err := s.model(ctx, s.tenant, operator, started)
	if errors.Is(err, fault.OverQuota) {
		return s.endingFor(v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET, err)
	} else if err != nil {
		return err
	}
	request.CacheKey, request.Traits = s.id, facts.get(ctx, model, started.GetTask())
	if crowded(request) {
		// If nothing can be left out, the request may still fit.
		if err := s.summarize(ctx); !errors.Is(err, errDoesNotFit) {
			return err
		}
	}

	turn, err := model.Reply(ctx, request)
	spent := &v1.SessionTokenUsage{SessionId: s.id, Model: started.GetTask().GetModel(), Tokens: turn.GetUsage()}
	if failed := (*provider.Error)(nil); errors.As(err, &failed) {
		spent.Tokens = failed.Usage
	}
	if usage.Total(spent.Tokens) > 0 {
		err = cmp.Or(s.Store.AddTokens(context.WithoutCancel(ctx), s.tenant, spent, time.Now()), err)
	}
	if err != nil {
		return err
	}
	turn.MessagesSeen = uint32(seen)
	if turn.GetStopReason() == provider.StopToolUse && len(turn.GetToolCalls()) == 0 {
		turn.StopReason = provider.StopEndTurn
	}
	return s.write(ctx, &v1.AgentEvent{Step: &v1.AgentEvent_ModelTurn{ModelTurn: turn}})
}

// modelFacts keeps what one run has learned of its model.
type modelFacts struct {
	traits  provider.Traits
	settled bool
	asked   time.Time
}

// get asks the server once, or once a minute while that fails for a passing
// reason. A run can do without the answer, which many servers do not have.
func (f *modelFacts) get(ctx context.Context, model provider.Model, task *v1.Task) *provider.Traits {
	if !f.settled && time.Since(f.asked) > time.Minute {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		traits, err := model.Describe(ctx)
		var failed *provider.Error
		traits.Window = cmp.Or(uint64(task.GetContextWindow()), traits.Window)
		*f = modelFacts{traits, !errors.As(err, &failed) || !failed.Temporary, time.Now()}
	}
	return &f.traits
}

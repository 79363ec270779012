package brain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/usage"
	"glovebox/daemon/fault"
	"glovebox/internal/units"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// think gets the model's next turn, or makes room for it. Nothing of a failed
// attempt is kept but its cost.
func (s *sessionAgent) think(ctx context.Context, facts *modelFacts, task *v1.Task, run progress) error {
	retry := retries{model: task.GetModel(), backoff: s.backoff, answered: run.turns > 0}
	for spent := proto.CloneOf(run.usage); ; {
		if err := overBudget(spent, task.GetBudget()); err != nil {
			return err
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
			return s.summarize(ctx, nil)
		}
		usage.Add(spent, failed.Usage)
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

func overBudget(spent *v1.TokenUsage, budget *v1.Budget) error {
	switch tokens, cost := usage.Total(spent), budget.GetCostUsd(); {
	case tokens >= budget.GetTokens():
		return endWith(v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET, "the run used %d tokens, and its budget is %d", tokens, budget.GetTokens())
	case cost > 0 && spent.GetCostUsd() >= cost:
		return endWith(v1.RunEndReason_RUN_END_REASON_COST_BUDGET, "the run cost %s, and its budget is %s", units.Dollars(spent.GetCostUsd()), units.Dollars(cost))
	}
	return nil
}

// attempt journals a turn, or what makes way for one, unless it fails.
func (s *sessionAgent) attempt(ctx context.Context, facts *modelFacts, operator bool) error {
	s.mu.Lock()
	started, request, seen, picturesFull := s.transcript.task, s.transcript.request(), len(s.transcript.asked), s.transcript.picturesFull
	s.mu.Unlock()
	model, err := s.model(ctx, s.tenant, operator, started)
	if errors.Is(err, fault.OverQuota) {
		return s.endingFor(v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET, err)
	} else if err != nil {
		return err
	}
	request.CacheKey, request.Traits = s.id, facts.get(ctx, model, started.GetTask())
	if picturesFull || crowded(request) {
		// If nothing can be left out, the request may still fit.
		if err := s.summarizeWith(ctx, model, request); !errors.Is(err, errDoesNotFit) {
			return err
		}
	}
	request.Live = s.liveOutput("")
	turn, err := s.reply(ctx, model, request)
	if failed, ok := errors.AsType[*provider.Error](err); ok && failed.AboutPictures && request.EndsWithPictures() {
		return s.write(ctx, notice("The provider refused pictures, so the model goes on without them: "+failed.Text),
			&v1.AgentEvent{Step: &v1.AgentEvent_PicturesRefused{PicturesRefused: true}})
	} else if err != nil {
		return err
	}
	turn.MessagesSeen = uint32(seen)
	if turn.GetStopReason() == provider.StopToolUse && len(turn.GetToolCalls()) == 0 {
		turn.StopReason = provider.StopEndTurn
	}
	return s.write(ctx, &v1.AgentEvent{Step: &v1.AgentEvent_ModelTurn{ModelTurn: turn}})
}

// reply asks the model once, and charges the tenant whatever comes of it.
func (s *sessionAgent) reply(ctx context.Context, model pricedModel, request provider.Request) (*v1.ModelTurn, error) {
	turn, err := model.Reply(ctx, request)
	spent := &v1.SessionTokenUsage{SessionId: s.id, Model: model.name, Tokens: turn.GetUsage()}
	if failed, ok := errors.AsType[*provider.Error](err); ok {
		spent.Tokens = failed.Usage
	}
	if usage.Total(spent.Tokens) > 0 {
		spent.Tokens.CostUsd = model.price.Of(spent.Tokens)
		err = cmp.Or(s.Store.AddTokens(context.WithoutCancel(ctx), s.tenant, spent, time.Now()), err)
	}
	return turn, err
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

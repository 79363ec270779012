package brain

import (
	"context"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const answerNote = "[The task ends only with a call of " + toolset.SubmitAnswer + ". Make that call now.]"

// takeAnswer checks a call of submit_answer, which does nothing else and so is under no rule.
func (s *sessionAgent) takeAnswer(ctx context.Context, c *toolCall) (tools.Result, error) {
	schema, err := toolset.ParseAnswerSchema(c.answerSchema)
	if err == nil && c.checkpoint == nil {
		err = s.start(ctx, c, &v1.Checkpoint{})
	}
	if err != nil {
		return tools.Result{}, err
	}
	answer, err := toolset.Arguments(c.GetInput())
	if err == nil {
		err = schema.Check(answer)
	}
	if err != nil {
		return tools.Failure("the answer does not fit its schema: %s", text.Excerpt(err.Error(), 2000)), nil
	}
	return tools.Result{Output: "The answer was accepted."}, nil
}

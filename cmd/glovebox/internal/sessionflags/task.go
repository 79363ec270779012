package sessionflags

import (
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/toolset"
	v1 "glovebox/proto/glovebox/v1"
)

// Task describe an agent's task, but for its time limit.
type Task struct {
	Model
	Turns  uint32
	Tokens uint64

	instructions, tools, answerSchema string
	setup                             []string
	cost                              input.Dollars
	commandTimeout                    input.Duration
}

// Register adds the flags.
func (f *Task) Register(cmd *cobra.Command) {
	f.Model.Register(cmd, true)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.setup, "setup", nil, "run the shell command `CMD` before the model's first turn; can be repeated")
	flags.StringVar(&f.instructions, "instructions", "", "add `TEXT` to the system prompt")
	flags.StringVar(&f.tools, "tools", "", "give the model the tools and MCP servers in `FILE`")
	flags.StringVar(&f.answerSchema, "answer-schema", "", "have the answer be JSON that fits the JSON Schema in `FILE`")
	flags.Uint32Var(&f.Turns, "max-turns", 0, "end after this many model turns (default 200)")
	flags.Uint64Var(&f.Tokens, "max-tokens", 0, "end after this many tokens (default 20000000)")
	flags.Var(&f.cost, "max-cost", "end after this many US dollars, at the prices in the config file")
	flags.Var(&f.commandTimeout, "command-timeout", "time limit of one shell command (default 10m)")
}

// Task checks the flags, and reads their files. Of several models the last counts.
func (f *Task) Task() (*v1.Task, error) {
	tasks, err := f.Tasks()
	if err != nil {
		return nil, err
	}
	return tasks[len(tasks)-1], nil
}

// Tasks returns one for each model.
func (f *Task) Tasks() (tasks []*v1.Task, _ error) {
	models, err := f.choices()
	if err != nil {
		return nil, err
	} else if len(models) == 0 {
		return nil, errors.New("no model was named: add --model " + provider.Spellings)
	}
	common := &v1.Task{Instructions: f.instructions, Setup: f.setup,
		Budget: &v1.Budget{Turns: f.Turns, Tokens: f.Tokens, CostUsd: float64(f.cost), CommandTime: f.commandTimeout.Proto()}}
	if err := f.readFiles(common); err != nil {
		return nil, err
	}
	for _, m := range models {
		task := proto.CloneOf(common)
		task.Model, task.Replay, task.KeySecret, task.Effort, task.MaxOutputTokens, task.ContextWindow = m.Model, m.Replay, m.KeySecret, m.Effort, m.MaxOutputTokens, m.ContextWindow
		tasks = append(tasks, task)
	}
	return tasks, nil
}

func (f *Task) readFiles(task *v1.Task) error {
	if f.tools != "" {
		doc, err := input.File("--tools", f.tools)
		if err == nil {
			err = toolset.Parse(f.tools, []byte(doc), task)
		}
		if err != nil {
			return err
		}
	}
	if f.answerSchema == "" {
		return nil
	}
	doc, err := input.File("--answer-schema", f.answerSchema)
	if err == nil {
		task.AnswerSchema, err = toolset.ParseSchemaFile(f.answerSchema, []byte(doc))
	}
	return err
}

package sessionflags

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/replay"
	v1 "glovebox/proto/glovebox/v1"
)

// Task describe an agent's task, but for its time limit.
type Task struct {
	Model  string
	Turns  uint32
	Tokens uint64

	instructions, keySecret, effort string
	setup                           []string
	outputTokens, window            uint32
	commandTimeout                  input.Duration
}

// Register adds the flags.
func (f *Task) Register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.Model, "model", "m", os.Getenv("GLOVEBOX_MODEL"), provider.Spellings+" [$GLOVEBOX_MODEL]")
	flags.StringVar(&f.effort, "effort", "", "how hard the model thinks, as a `LEVEL` that it has: "+provider.Efforts)
	flags.Uint32Var(&f.outputTokens, "max-output-tokens", 0, "longest reply, thinking included (default: the model's limit)")
	flags.Uint32Var(&f.window, "context-window", 0, "tokens that the model can hold (default: what its server reports)")
	flags.StringArrayVar(&f.setup, "setup", nil, "run the shell command `CMD` before the model's first turn; can be repeated")
	flags.StringVar(&f.instructions, "instructions", "", "add `TEXT` to the system prompt")
	flags.StringVar(&f.keySecret, "key-secret", "", "take the model's key from the stored secret `NAME`")
	flags.Uint32Var(&f.Turns, "max-turns", 0, "end after this many model turns (default 200)")
	flags.Uint64Var(&f.Tokens, "max-tokens", 0, "end after this many tokens (default 20000000)")
	flags.Var(&f.commandTimeout, "command-timeout", "time limit of one shell command (default 10m)")
}

// Task checks the flags, and reads the file of a replay.
func (f *Task) Task() (*v1.Task, error) {
	task := &v1.Task{Model: f.Model, Instructions: f.instructions, Setup: f.setup, KeySecret: f.keySecret,
		Effort: f.effort, MaxOutputTokens: f.outputTokens, ContextWindow: f.window,
		Budget: &v1.Budget{Turns: f.Turns, Tokens: f.Tokens, CommandTime: f.commandTimeout.Proto()}}
	if f.Model == "" {
		return nil, errors.New("no model was named: add --model " + provider.Spellings)
	}
	name, err := provider.ParseName(f.Model)
	if err := cmp.Or(err, provider.CheckEffort(f.effort)); err != nil {
		return nil, err
	}
	if name.Vendor != "replay" {
		return task, nil
	}
	if task.Replay, err = input.File("--model", name.Model); err != nil {
		return nil, err
	}
	task.Model = "replay:" + strings.ToValidUTF8(filepath.Base(name.Model), "?")
	_, err = replay.Parse(name.Model, []byte(task.Replay))
	return task, err
}

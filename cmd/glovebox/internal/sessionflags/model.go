package sessionflags

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/daemon/brain/picture"
	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/replay"
	v1 "glovebox/proto/glovebox/v1"
)

// Model choose a model, or several.
type Model struct {
	Names []string

	keySecret, effort    string
	outputTokens, window uint32
}

// Register adds the flags. A conversation that has a model takes none from the environment.
func (f *Model) Register(cmd *cobra.Command, fromEnvironment bool) {
	flags, usage := cmd.Flags(), "go on with this `MODEL`: "+provider.Spellings
	if fromEnvironment {
		usage = "the `MODEL`: " + provider.Spellings + " [$GLOVEBOX_MODEL]"
		if name := os.Getenv("GLOVEBOX_MODEL"); name != "" {
			f.Names = []string{name}
		}
	}
	flags.StringArrayVarP(&f.Names, "model", "m", f.Names, usage)
	flags.StringVar(&f.effort, "effort", "", "how hard the model thinks, as a `LEVEL` that it has: "+provider.Efforts)
	flags.Uint32Var(&f.outputTokens, "max-output-tokens", 0, "longest reply, thinking included (default: the model's limit)")
	flags.Uint32Var(&f.window, "context-window", 0, "tokens that the model can hold (default: what its server reports)")
	flags.StringVar(&f.keySecret, "key-secret", "", "take the model's key from the stored secret `NAME`")
}

// Change returns nil if no model was named.
func (f *Model) Change() (*v1.ModelChange, error) {
	choices, err := f.choices()
	if len(choices) > 0 {
		return choices[len(choices)-1], nil
	} else if err == nil && (f.keySecret+f.effort != "" || f.outputTokens+f.window > 0) {
		err = errors.New("--effort, --key-secret, --max-output-tokens and --context-window go with --model: name the model, even if it stays the same")
	}
	return nil, err
}

// choices checks the flags, and reads the files of replays.
func (f *Model) choices() (all []*v1.ModelChange, _ error) {
	var vendor string
	for _, given := range f.Names {
		name, err := provider.ParseName(given)
		if err := cmp.Or(err, provider.CheckEffort(f.effort)); err != nil {
			return nil, err
		}
		if vendor = cmp.Or(vendor, name.Vendor); f.keySecret != "" && name.Vendor != vendor {
			return nil, errors.New("--key-secret would send one vendor's key to another: name models of one vendor")
		}
		choice := &v1.ModelChange{Model: given, KeySecret: f.keySecret, Effort: f.effort, MaxOutputTokens: f.outputTokens, ContextWindow: f.window}
		if all = append(all, choice); name.Vendor != "replay" {
			continue
		}
		choice.Model = "replay:" + strings.ToValidUTF8(filepath.Base(name.Model), "?")
		if choice.Replay, err = input.File("--model", name.Model); err == nil {
			_, err = replay.Parse(name.Model, []byte(choice.Replay))
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Pictures name the files that go with a text.
type Pictures []string

// Register adds the flag.
func (f *Pictures) Register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(f), "picture", nil, "show the model the PNG, JPEG, GIF or WebP in `FILE`; can be repeated")
}

// Read checks that they can go with the text.
func (f Pictures) Read(text string) (pictures []*v1.Picture, _ error) {
	for _, name := range f {
		file, err := input.Open(name)
		if err != nil {
			return nil, fmt.Errorf("--picture: %w; name a file that you can read", err)
		}
		data, err := io.ReadAll(io.LimitReader(file, picture.MaxBytes+1))
		if file.Close(); err == nil {
			pictures, err = picture.Check(text, append(pictures, &v1.Picture{Data: data}))
		}
		if err != nil {
			return nil, fmt.Errorf("--picture %s: %w", name, err)
		}
	}
	return pictures, nil
}

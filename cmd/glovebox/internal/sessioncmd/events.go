package sessioncmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	eventTime    = time.DateTime + ".000"
	maxEventLine = 400
)

func newEvents(a *app.App) *cobra.Command {
	var follow, live, asReplay, asATIF bool
	var offset uint64
	var kinds []string
	var run string
	cmd := a.StoreCommand("events [flags] SESSION", "Print a session's journal", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		s := c.Session(args[0])
		if asReplay {
			return printReplay(cmd, s)
		} else if asATIF {
			return printATIF(cmd, s)
		}
		for i, kind := range kinds {
			if kinds[i] = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(kind)), "-", "_"); !slices.Contains(eventKinds(), kinds[i]) {
				return fmt.Errorf("--kind %q is not known: use %s", kind, strings.Join(eventKinds(), ", "))
			}
		}
		if run != "" {
			kinds = []string{"agent"}
		}
		read := s.History
		if live {
			read = func(ctx context.Context, offset uint64, each func(*v1.Event) error, kinds ...string) error {
				return s.FollowLive(ctx, offset, each, func(piece *v1.LiveOutput) { printLive(a, cmd.OutOrStdout(), piece) }, kinds...)
			}
		} else if follow {
			read = s.Follow
		}
		return read(cmd.Context(), offset, func(event *v1.Event) error {
			if len(kinds) > 0 && !slices.Contains(kinds, kindOf(event)) || run != "" && event.GetAgent().GetRunId() != run {
				return nil
			}
			return printEvent(a, cmd.OutOrStdout(), event)
		}, kinds...)
	})
	cmd.Long = "Print a session's journal, during its life or after it. Root can also read, with\nno daemon, the journal of a finished `glovebox run` or `glovebox agent`."
	cmd.Example = "  glovebox session events --follow $id\n  glovebox session events --replay $id > steps.yaml"
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the session ends")
	cmd.Flags().BoolVar(&live, "live", false, "follow, with the model's text and a command's output as they come")
	cmd.Flags().BoolVar(&asATIF, "atif", false, "print the conversation in Harbor's trajectory format")
	cmd.Flags().Uint64Var(&offset, "offset", 0, "start at this event")
	cmd.Flags().BoolVar(&asReplay, "replay", false, "print a file for --model replay:FILE")
	cmd.Flags().StringSliceVar(&kinds, "kind", nil, "only events of this `KIND`, such as agent or network; can be repeated")
	cmd.Flags().StringVar(&run, "run", "", "only the steps of the agent's run with this `ID`")
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(eventKinds(), cobra.ShellCompDirectiveNoFileComp))
	cmd.MarkFlagsMutuallyExclusive("replay", "atif", "follow")
	cmd.MarkFlagsMutuallyExclusive("replay", "atif", "offset")
	cmd.MarkFlagsMutuallyExclusive("replay", "atif", "kind", "run")
	cmd.MarkFlagsMutuallyExclusive("replay", "atif", "live", "run")
	return cmd
}

func kindField() protoreflect.OneofDescriptor {
	return new(v1.Event).ProtoReflect().Descriptor().Oneofs().ByName("kind")
}

func eventKinds() (names []string) {
	fields := kindField().Fields()
	for i := range fields.Len() {
		names = append(names, string(fields.Get(i).Name()))
	}
	return names
}

// kindOf is empty for a kind that this version does not know.
func kindOf(event *v1.Event) string {
	if field := event.ProtoReflect().WhichOneof(kindField()); field != nil {
		return string(field.Name())
	}
	return ""
}

func printLive(a *app.App, w io.Writer, piece *v1.LiveOutput) {
	// The next event meets the same error.
	if a.JSON {
		_ = output.JSON(w, map[string]any{"live": output.MessageJSON(piece)})
	} else {
		_, _ = fmt.Fprintf(w, "     %s: %s\n", describe.Enum(piece.Kind), termsafe.Line(string(piece.Data)))
	}
}

func printEvent(a *app.App, w io.Writer, event *v1.Event) error {
	if a.JSON {
		return output.Message(w, event)
	}
	line := text.Clip(describe.Event(event), maxEventLine)
	if cmp.Or(event.GetNetwork(), event.GetNetworkOpened()) != nil && len(event.CallIds) > 0 {
		line += " [" + strings.Join(event.CallIds, " ") + "]"
	}
	if step := event.GetAgent(); step.GetRunId() != "" && (step.GetUserMessage() != nil || step.GetRunContinued() != nil || step.GetRunEnded() != nil) {
		line += " [run " + step.RunId + "]"
	}
	_, err := fmt.Fprintf(w, "%-4d %s %s\n", event.Offset, event.Time.AsTime().Local().Format(eventTime), termsafe.Line(line))
	return err
}

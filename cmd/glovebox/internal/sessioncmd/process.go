package sessioncmd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/attach"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/text"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

func newProcesses(a *app.App) *cobra.Command {
	var all bool
	cmd := sessionCommand(a, "ps [flags] SESSION", "List the commands that were started in a session", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		reply, err := s.Processes.ListProcesses(cmd.Context(), &v1.ListProcessesRequest{SessionId: s.ID})
		if err != nil {
			return err
		}
		reply.Processes = slices.DeleteFunc(reply.Processes, func(p *v1.Process) bool { return p.Exit != nil && !all })
		rows := [][]any{{"ID", "PID", "STARTED", "STATUS", "OUTPUT", "COMMAND"}}
		for _, p := range reply.Processes {
			state := "running"
			if p.Exit != nil {
				state = describe.Exit(p.Exit)
			}
			rows = append(rows, []any{p.Id, p.Pid, humanize.Time(p.StartTime.AsTime()), state, units.Bytes(p.OutputSize), text.Clip(strings.Join(p.Spec.GetArgv(), " "), 80)})
		}
		return a.Print(cmd, reply, rows)
	})
	cmd.Flags().BoolVarP(&all, "all", "a", false, "recently ended commands too")
	return cmd
}

func newLogs(a *app.App) *cobra.Command {
	var follow bool
	cmd := sessionCommand(a, "logs [flags] SESSION [PROCESS]", "Print the output of the service, or of a command", 0, 1, func(cmd *cobra.Command, s client.Session, args []string) error {
		reply, err := s.Processes.ListProcesses(cmd.Context(), &v1.ListProcessesRequest{SessionId: s.ID})
		if err != nil {
			return err
		}
		if len(args) == 0 {
			info, err := s.Info(cmd.Context())
			if err != nil {
				return err
			} else if info.Service == nil {
				return fmt.Errorf("the session has no service: name a process from `glovebox session ps --all %s`", s.ID)
			}
			args = []string{info.Service.ProcessId}
		}
		// Pids come round again, so the newest process has the claim.
		slices.Reverse(reply.Processes)
		i := slices.IndexFunc(reply.Processes, func(p *v1.Process) bool { return p.Id == args[0] || strconv.Itoa(int(p.Pid)) == args[0] })
		if i < 0 {
			return fmt.Errorf("there is no process %q: see `glovebox session ps --all %s`", args[0], s.ID)
		}
		command := s.Attach(reply.Processes[i].Id)
		if !follow {
			command.Until = &reply.Processes[i].OutputSize
		}
		command.Gap = func(bytes uint64) { output.Notef("%d bytes of output are no longer kept", bytes) }
		in := interrupt.Catch(cmd.Context())
		defer attach.ConnectOutput(a, command, in, console.Open(), false)()
		_, err = command.Run(in.Context)
		return in.Or(err)
	})
	cmd.Long = "Print what the guest keeps of a command's output: at least its last 4 MiB while\nit runs. PROCESS is an id or a pid from `glovebox session ps`, and by default the\nservice that --start began."
	cmd.Example = "  pid=$(glovebox session exec --detach $id -- make test)\n  glovebox session logs --follow $id $pid"
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the command ends; Ctrl-C leaves it running")
	return cmd
}

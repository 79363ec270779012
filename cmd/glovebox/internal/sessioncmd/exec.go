package sessioncmd

import (
	"cmp"
	"maps"
	"os"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/attach"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/internal/client"
	"glovebox/internal/terminal"
	v1 "glovebox/proto/glovebox/v1"
)

// execFlags describe a process in a session that exists.
type execFlags struct {
	process attach.Flags
	user    string
	env     []string
	timeout input.Duration
	detach  bool
}

func (f *execFlags) register(cmd *cobra.Command) {
	f.process.Register(cmd)
	cmd.Flags().StringVarP(&f.user, "user", "u", "", "the guest's user (default: the session's)")
	cmd.Flags().StringArrayVarP(&f.env, "env", "e", nil, "set a variable, as `K=V`; can be repeated")
	cmd.Flags().Var(&f.timeout, "timeout", "kill the command and its descendants after this long")
}

func exec(a *app.App, cmd *cobra.Command, s client.Session, f *execFlags, argv []string) error {
	screen := console.Open()
	spec, err := f.process.Spec(argv, screen)
	if err != nil {
		return err
	}
	env, err := input.Pairs("--env", f.env)
	if err != nil {
		return err
	}
	maps.Copy(spec.Env, env)
	spec.User, spec.Timeout, spec.Detached = f.user, f.timeout.Proto(), f.detach
	if !f.detach {
		in := interrupt.Catch(cmd.Context())
		defer follow.Denials(in.Context, s, screen, in.Pipe(screen.Writer(os.Stderr)))()
		_, err := attach.Run(a, in, s, screen, f.process, spec)
		return err
	}
	reply, err := s.Processes.StartProcess(cmd.Context(), &v1.StartProcessRequest{SessionId: s.ID, Spec: spec})
	if err != nil {
		return attach.StartFailure(err)
	}
	return a.Print(cmd, reply.Process, [][]any{{reply.Process.Pid}})
}

func newExec(a *app.App) *cobra.Command {
	var flags execFlags
	var argv []string
	cmd := sessionCommand(a, "exec [flags] SESSION -- COMMAND [ARG...]", "Run a command in a session", 1, app.AnyNumber,
		func(cmd *cobra.Command, s client.Session, _ []string) error { return exec(a, cmd, s, &flags, argv) })
	// Flags may stand on both sides of SESSION, and end at COMMAND even with no
	// "--": the -n of `exec ID grep -n x` is grep's.
	cmd.Flags().SetInterspersed(false)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return cmd.FlagErrorFunc()(cmd, err)
			}
			argv = cmd.Flags().Args()
		}
		if help, _ := cmd.Flags().GetBool("help"); help {
			return cmp.Or(cmd.Help(), error(exit.Code(0)))
		}
		return app.Args(1, app.AnyNumber)(cmd, argv)
	}
	cmd.Long = "Run a command in a session. The exit status is as for `glovebox run`.\nThe command and its output carry on through a restart of the daemon."
	cmd.Example = "  glovebox session exec $id -- make test\n  glovebox session exec --detach $id -- python3 -m http.server 8000"
	flags.register(cmd)
	cmd.Flags().BoolVarP(&flags.detach, "detach", "d", false, "leave it running, and print its pid in the guest")
	return cmd
}

func newShell(a *app.App) *cobra.Command {
	var flags execFlags
	cmd := sessionCommand(a, "shell [flags] SESSION", "Open a shell in a session", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		flags.process.TTY = flags.process.TTY || terminal.Is(os.Stdin)
		return exec(a, cmd, s, &flags, []string{"sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"})
	})
	cmd.Long = "Open bash, or else sh, on a terminal in the guest. As with ssh, the guest then\ncontrols your terminal, and Enter ~ . hangs up."
	flags.register(cmd)
	return cmd
}

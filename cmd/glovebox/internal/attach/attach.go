// Package attach runs a guest's process on this program's streams and signals.
package attach

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/readonly"
	"glovebox/internal/terminal"
	v1 "glovebox/proto/glovebox/v1"
)

// signalGrace is how long a process has to act on a signal, and then on SIGKILL.
const signalGrace = 10 * time.Second

// Flags say how a process meets the person's terminal.
type Flags struct {
	TTY     bool
	cwd     string
	noStdin bool
}

// Register adds the flags.
func (f *Flags) Register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.cwd, "cwd", "w", "", "the guest `DIR` to run in")
	cmd.Flags().BoolVarP(&f.TTY, "tty", "t", false, "run on a terminal, and give the guest control of yours")
	cmd.Flags().BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not read standard input")
}

// Spec describes a process that runs argv.
func (f *Flags) Spec(argv []string, screen *console.Console) (*v1.ProcessSpec, error) {
	if i := slices.IndexFunc(argv, func(s string) bool { return !utf8.ValidString(s) }); i >= 0 {
		return nil, fmt.Errorf("the argument %q is not UTF-8: pass such data on standard input", argv[i])
	}
	spec := &v1.ProcessSpec{Argv: argv, Cwd: f.cwd, Env: map[string]string{}}
	if f.TTY {
		spec.Terminal = screen.Size()
		if name := os.Getenv("TERM"); name != "" && utf8.ValidString(name) {
			spec.Env["TERM"] = name
		}
	}
	return spec, nil
}

// Run runs a process on this program's streams, and returns its status as an error.
func Run(a *app.App, in *interrupt.Signals, s client.Session, screen *console.Console, f Flags, spec *v1.ProcessSpec) (started bool, err error) {
	if in.Context.Err() != nil {
		return false, in.Or(in.Context.Err())
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(in.Context))
	defer cancel()
	command := s.Command(spec)
	flush := ConnectOutput(a, command, in, screen, f.TTY)
	var tail readonly.Tail
	command.Stdout, command.Stderr = io.MultiWriter(&tail, command.Stdout), io.MultiWriter(&tail, command.Stderr)
	typed := terminal.Is(os.Stdin)
	switch {
	case f.noStdin, typed && screen.Keyboard == nil:
	case typed && f.TTY:
		command.Stdin = &terminal.Escape{R: screen.Keyboard, Quit: func() { in.Raise(syscall.SIGHUP) }}
	case typed:
		command.Stdin = screen.Keyboard
	default:
		command.Stdin = os.Stdin
	}
	raw := f.TTY && typed && command.Stdin != nil
	running := make(chan struct{})
	command.Started = func() {
		started = true
		if raw {
			screen.Keyboard.SetRaw(true)
		}
		close(running)
	}
	command.Gap = func(bytes uint64) { output.Notef("%d bytes of output were lost while no one read them", bytes) }
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		relaySignals(ctx, cancel, in, command, running, screen)
	}()
	ended, err := command.Run(ctx)
	gaveUp := ctx.Err() != nil
	cancel()
	<-relayed
	flush()
	if raw {
		screen.Keyboard.SetRaw(false)
	}
	switch {
	case err != nil && gaveUp:
		return started, in.Or(err)
	case err != nil && !started:
		return false, StartFailure(err)
	case err != nil:
		return true, err
	case a.JSON:
		_ = output.Message(os.Stdout, &v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Exit{Exit: ended}})
	}
	if ended.Code != 0 && tail.Refused() {
		hintWritableRoot(in.Context, s)
	}
	return true, exitStatus(ended, spec, in)
}

func hintWritableRoot(ctx context.Context, s client.Session) {
	if info, err := s.Info(ctx); err == nil && !info.GetSpec().GetWritableRoot() {
		output.Notef("this session's root file system is read-only: to install system packages or write there, start one with --writable-root")
	}
}

// ConnectOutput passes bytes unchanged to files, pipes and with --tty. To a
// terminal that the guest was not given, they are only text.
func ConnectOutput(a *app.App, command *client.Command, in *interrupt.Signals, screen *console.Console, tty bool) (flush func()) {
	var filters []*terminal.Inert
	var offset uint64
	stdout := in.Pipe(screen.Writer(os.Stdout))
	writer := func(f *os.File, stream v1.OutputStream) io.Writer {
		if a.JSON {
			return output.WriterFunc(func(data []byte) (int, error) {
				out := &v1.ProcessOutput{Offset: offset, Stream: stream, Data: data}
				offset += uint64(len(data))
				return len(data), output.Message(stdout, &v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Output{Output: out}})
			})
		}
		w := in.Pipe(screen.Writer(f))
		if tty || !terminal.Is(f) {
			return w
		}
		filters = append(filters, &terminal.Inert{W: w})
		return filters[len(filters)-1]
	}
	command.Stdout = writer(os.Stdout, v1.OutputStream_OUTPUT_STREAM_STDOUT)
	command.Stderr = writer(os.Stderr, v1.OutputStream_OUTPUT_STREAM_STDERR)
	return func() {
		for _, filter := range filters {
			filter.Flush()
		}
	}
}

// relaySignals passes on the first signal. At the second, or after the grace,
// it kills the process. After one more it stops waiting for the guest.
func relaySignals(ctx context.Context, giveUp func(), in *interrupt.Signals, command *client.Command, running <-chan struct{}, screen *console.Console) {
	resized := make(chan os.Signal, 1)
	if command.Spec.Terminal != nil {
		signal.Notify(resized, syscall.SIGWINCH)
		defer signal.Stop(resized)
	}
	select {
	case <-running:
	case <-in.Context.Done():
		// The process may have started without the news having arrived.
		select {
		case <-running:
		case <-time.After(signalGrace / 10):
			giveUp()
		}
	case <-ctx.Done():
	}
	var grace <-chan time.Time
	for sent := 0; ; {
		next := syscall.SIGKILL
		select {
		case <-ctx.Done():
			return
		case <-resized:
			go func() { _ = command.Resize(ctx, screen.Size()) }()
			continue
		case <-grace:
		case s := <-in.Each:
			if sent == 0 {
				next = s
			}
		}
		if sent++; sent > 2 {
			giveUp()
			return
		}
		grace = time.After(signalGrace)
		go func() { _ = command.Signal(ctx, next) }()
	}
}

// StartFailure gives a program that cannot start the status that a shell would.
func StartFailure(err error) error {
	code := exit.CannotRun
	// The same errnos come with another code for a bad directory or user.
	switch errno, kind := client.Errno(err), status.Code(err); {
	case errno == "ENOENT" && kind == codes.NotFound:
		code = exit.NotFound
	case errno == "ENOEXEC", errno == "E2BIG", errno != "" && (kind == codes.PermissionDenied || kind == codes.FailedPrecondition):
	default:
		return err
	}
	output.Notef("%s", client.Message(err))
	return code
}

func exitStatus(ended *v1.ProcessExit, spec *v1.ProcessSpec, in *interrupt.Signals) error {
	if ended.OutOfMemory {
		output.Notef("the guest ran out of memory and killed a process: raise --memory")
	}
	switch {
	case ended.TimedOut:
		output.Notef("timed out after %v: raise --timeout", spec.Timeout.AsDuration())
		return exit.Timeout
	case ended.Code == 0 && in.First() == syscall.SIGPIPE:
		// Output was discarded, which must not pass for success.
		return in.Or(nil)
	case ended.Code == 0:
		return nil
	case ended.Code < 0 || ended.Code > 255:
		return fmt.Errorf("the guest reported the impossible exit status %d", ended.Code)
	case ended.Signal == int32(syscall.SIGKILL):
		return in.Or(exit.Code(ended.Code))
	}
	return exit.Code(ended.Code)
}

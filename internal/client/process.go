package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	v1 "glovebox/proto/glovebox/v1"
)

// Command is one process in a session.
type Command struct {
	Spec *v1.ProcessSpec
	// Stdin is empty when nil. Run does not wait for a Read that blocks.
	Stdin io.Reader
	// Stdout and Stderr discard when nil.
	Stdout, Stderr io.Writer
	// Started, if set, is called once the process runs.
	Started func()
	// Gap, if set, is told of output that left the guest's buffer unread.
	Gap func(bytes uint64)
	// Until, if set, makes Run return, with no exit, once output reaches this offset.
	Until *uint64

	session Session
	id      string
}

// Command prepares a process. It makes no call.
func (s Session) Command(spec *v1.ProcessSpec) *Command {
	return &Command{Spec: spec, session: s, id: "cli-" + strings.ToLower(rand.Text())}
}

// Attach prepares to follow the output of a process that was started before.
func (s Session) Attach(id string) *Command { return &Command{session: s, id: id} }

// Run starts the process and follows it to its exit. If the daemon restarts,
// no input or output is lost or repeated. Cancelling ctx leaves it running.
func (c *Command) Run(ctx context.Context) (exit *v1.ProcessExit, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if c.Spec != nil {
		c.Spec.Stdin = c.Stdin != nil
	}
	request := &v1.AttachProcessRequest{SessionId: c.session.ID, ProcessId: c.id, Spec: c.Spec}
	err = c.session.retryStream(ctx, func(progress func()) error {
		stream, err := c.session.Processes.AttachProcess(ctx, request)
		if err != nil {
			return err
		}
		for exit == nil && (c.Until == nil || request.Offset < *c.Until) {
			reply, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return errors.New("the process's stream ended before its exit")
			} else if err != nil {
				return err
			}
			progress()
			if request.Spec != nil {
				// With the spec, a later attach would run it again in a new VM.
				request = &v1.AttachProcessRequest{SessionId: c.session.ID, ProcessId: c.id}
				c.begin(ctx, cancel)
			}
			if request.Offset, err = c.deliver(reply.GetOutput(), request.Offset); err != nil {
				return err
			}
			exit = reply.GetExit()
		}
		return nil
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return exit, err
}

func (c *Command) begin(ctx context.Context, fail context.CancelCauseFunc) {
	if c.Started != nil {
		c.Started()
	}
	if c.Stdin != nil {
		go func() {
			if err := c.feed(ctx); err != nil {
				fail(fmt.Errorf("read standard input: %w", err))
			}
		}()
	}
}

// deliver writes what is new of some output, and returns the next offset.
func (c *Command) deliver(out *v1.ProcessOutput, offset uint64) (uint64, error) {
	end := out.GetOffset() + uint64(len(out.GetData()))
	if end <= offset {
		return offset, nil
	}
	data := out.Data
	if out.Offset < offset {
		data = data[offset-out.Offset:]
	} else if out.Offset > offset && c.Gap != nil {
		c.Gap(out.Offset - offset)
	}
	w := c.Stdout
	if out.Stream == v1.OutputStream_OUTPUT_STREAM_STDERR {
		w = c.Stderr
	}
	if w == nil {
		return end, nil
	}
	_, err := w.Write(data)
	return end, err
}

// feed returns only errors of Stdin: a process may stop reading when it likes.
func (c *Command) feed(ctx context.Context) error {
	buffer := make([]byte, chunkSize)
	for offset := uint64(0); ; {
		n, err := c.Stdin.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		request := &v1.WriteStdinRequest{SessionId: c.session.ID, ProcessId: c.id, Data: buffer[:n], Offset: &offset, Close: errors.Is(err, io.EOF)}
		err = c.session.Retry(ctx, func() error {
			_, err := c.session.Processes.WriteStdin(ctx, request)
			return err
		})
		if err != nil || request.Close {
			return nil
		}
		offset += uint64(n)
	}
}

// Signal signals the process and its descendants.
func (c *Command) Signal(ctx context.Context, signal syscall.Signal) error {
	return c.session.Retry(ctx, func() error {
		_, err := c.session.Processes.SignalProcess(ctx, &v1.SignalProcessRequest{SessionId: c.session.ID, ProcessId: c.id, Signal: int32(signal), Tree: true})
		return err
	})
}

// Resize changes the size of the process's terminal.
func (c *Command) Resize(ctx context.Context, size *v1.TerminalSize) error {
	_, err := c.session.Processes.ResizeTerminal(ctx, &v1.ResizeTerminalRequest{SessionId: c.session.ID, ProcessId: c.id, Size: size})
	return err
}

package e2b

import (
	"cmp"
	"context"
	"slices"
	"syscall"

	"connectrpc.com/connect"

	v1 "glovebox/proto/glovebox/v1"
)

// stdinChunk is the most input in one call to the guest.
const stdinChunk = 256 << 10

// input has one of its fields.
type input struct {
	Stdin    []byte `json:"stdin"`
	Terminal []byte `json:"pty"`
}

type inputRequest struct {
	target
	Input input `json:"input"`
}

func (c call) sendInput(ctx context.Context, req *inputRequest) (*empty, error) {
	p, err := c.process(ctx, &req.target)
	if err != nil {
		return nil, err
	}
	return &empty{}, c.write(ctx, p, req.Input)
}

func (c call) write(ctx context.Context, p *v1.Process, in input) error {
	switch onTerminal := p.Spec.Terminal != nil; {
	case onTerminal && in.Stdin != nil:
		return invalid("process %d has a terminal: send to it through pty", p.Pid)
	case !onTerminal && in.Terminal != nil:
		return invalid("process %d has no terminal: send to it through commands", p.Pid)
	case !p.Spec.Stdin && !onTerminal:
		return invalid("process %d has no standard input: start it with stdin set to true", p.Pid)
	}
	for data := range slices.Chunk(append(in.Stdin, in.Terminal...), stdinChunk) {
		if _, err := c.API.Processes.WriteStdin(ctx, &v1.WriteStdinRequest{SessionId: c.Id, ProcessId: p.Id, Data: data}); err != nil {
			return err
		}
	}
	return nil
}

// inputEvent has one of its fields.
type inputEvent struct {
	Start *target `json:"start"`
	Data  *struct {
		Input input `json:"input"`
	} `json:"data"`
	KeepAlive *empty `json:"keepalive"`
}

// streamInput leaves standard input open at the stream's end.
func (c call) streamInput(ctx context.Context, in *connect.ClientStream[inputEvent]) (err error) {
	var p *v1.Process
	for err == nil && in.Receive() {
		switch event := in.Msg(); {
		case event.Start != nil:
			p, err = c.process(ctx, event.Start)
		case event.Data != nil && p == nil:
			err = invalid("a stream of input must start by naming its process")
		case event.Data != nil:
			err = c.write(ctx, p, event.Data.Input)
		}
		c.hold.Release()
	}
	return cmp.Or(err, in.Err())
}

func (c call) closeStdin(ctx context.Context, req *target) (*empty, error) {
	p, err := c.process(ctx, req)
	if err != nil {
		return nil, err
	}
	_, err = c.API.Processes.WriteStdin(ctx, &v1.WriteStdinRequest{SessionId: c.Id, ProcessId: p.Id, Close: true})
	return &empty{}, err
}

type resizeRequest struct {
	target
	Terminal *terminal `json:"pty"`
}

func (c call) resize(ctx context.Context, req *resizeRequest) (*empty, error) {
	p, err := c.process(ctx, &req.target)
	if err == nil && req.Terminal != nil {
		_, err = c.API.Processes.ResizeTerminal(ctx, &v1.ResizeTerminalRequest{SessionId: c.Id, ProcessId: p.Id, Size: req.Terminal.size()})
	}
	return &empty{}, err
}

type signalRequest struct {
	target
	// Signal is an enum's name or its number.
	Signal any `json:"signal"`
}

// signal reaches the process's descendants too, since a command is a shell's child.
func (c call) signal(ctx context.Context, req *signalRequest) (*empty, error) {
	var signal syscall.Signal
	switch req.Signal {
	case "SIGNAL_SIGKILL", float64(syscall.SIGKILL):
		signal = syscall.SIGKILL
	case "SIGNAL_SIGTERM", float64(syscall.SIGTERM):
		signal = syscall.SIGTERM
	default:
		return nil, invalid("signal is SIGNAL_SIGTERM or SIGNAL_SIGKILL")
	}
	p, err := c.process(ctx, &req.target)
	if err != nil {
		return nil, err
	}
	_, err = c.API.Processes.SignalProcess(ctx, &v1.SignalProcessRequest{SessionId: c.Id, ProcessId: p.Id, Signal: int32(signal), Tree: true})
	return &empty{}, err
}

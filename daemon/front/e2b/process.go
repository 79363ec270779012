package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "glovebox/proto/glovebox/v1"
)

func (h *Handler) serveProcesses() {
	const service = "/process.Process/"
	streamOut(h, service+"Start", call.start)
	streamOut(h, service+"Connect", call.attach)
	unary(h, service+"List", call.listProcesses)
	unary(h, service+"Update", call.resize)
	unary(h, service+"SendSignal", call.signal)
	unary(h, service+"SendInput", call.sendInput)
	unary(h, service+"CloseStdin", call.closeStdin)
	streamIn(h, service+"StreamInput", call.streamInput)
}

type command struct {
	Program string            `json:"cmd"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"envs,omitempty"`
	Cwd     string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct {
		Columns uint32 `json:"cols"`
		Rows    uint32 `json:"rows"`
	} `json:"size"`
}

func (t *terminal) size() *v1.TerminalSize {
	if t == nil {
		return nil
	}
	return &v1.TerminalSize{Rows: t.Size.Rows, Columns: t.Size.Columns}
}

type startRequest struct {
	Command  command   `json:"process"`
	Terminal *terminal `json:"pty"`
	Tag      string    `json:"tag"`
	Stdin    *bool     `json:"stdin"`
}

// processEvent has one of its fields.
type processEvent struct {
	Start     *started `json:"start,omitempty"`
	Data      *chunk   `json:"data,omitempty"`
	End       *ending  `json:"end,omitempty"`
	KeepAlive *empty   `json:"keepalive,omitempty"`
}

type processReply struct {
	Event processEvent `json:"event"`
}

type started struct {
	PID uint32 `json:"pid"`
}

type chunk struct {
	Stdout   []byte `json:"stdout,omitzero"`
	Stderr   []byte `json:"stderr,omitzero"`
	Terminal []byte `json:"pty,omitzero"`
}

type ending struct {
	Code   int32  `json:"exitCode"`
	Exited bool   `json:"exited"`
	Status string `json:"status"`
	Error  string `json:"error,omitempty"`
}

// start gives the process the call's deadline, which is how the SDKs send a
// command's timeout. A client that merely leaves does not end it.
func (c call) start(ctx context.Context, req *startRequest, send func(*processReply) error) error {
	spec := &v1.ProcessSpec{
		Argv: append([]string{req.Command.Program}, req.Command.Args...), Env: req.Command.Env,
		User: c.user, Cwd: c.resolve(req.Command.Cwd), Tag: req.Tag, Detached: true,
		Terminal: req.Terminal.size(), Stdin: req.Terminal != nil || !isFalse(req.Stdin),
	}
	if deadline, set := ctx.Deadline(); set {
		spec.Timeout = durationpb.New(max(time.Until(deadline), time.Millisecond))
	}
	return c.follow(ctx, &v1.AttachProcessRequest{SessionId: c.Id, Spec: spec}, send)
}

// attach follows a process from now on, without its earlier output.
func (c call) attach(ctx context.Context, req *target, send func(*processReply) error) error {
	p, err := c.process(ctx, req)
	if err != nil {
		return err
	}
	return c.follow(ctx, &v1.AttachProcessRequest{SessionId: c.Id, ProcessId: p.Id, Offset: p.OutputSize}, send)
}

func (c call) follow(ctx context.Context, req *v1.AttachProcessRequest, send func(*processReply) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.API.Processes.AttachProcess(ctx, req)
	if err != nil {
		return err
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := send(&processReply{processEvent{Start: &started{first.GetProcess().GetPid()}}}); err != nil {
		return err
	}
	onTerminal, offset := first.GetProcess().GetSpec().GetTerminal() != nil, req.Offset
	next := func() (*processReply, error) {
		m, err := stream.Recv()
		switch out := m.GetOutput(); {
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return nil, err
		case m.GetExit().GetTimedOut():
			return nil, status.Error(codes.DeadlineExceeded, "the process was killed at its timeout")
		case m.GetExit() != nil:
			return &processReply{processEvent{End: describeExit(m.GetExit())}}, nil
		case out.GetOffset() > offset && (req.Spec != nil || offset > req.Offset):
			return nil, status.Errorf(codes.DataLoss, "%d bytes of output were dropped while the sandbox was being copied: connect to the process again", out.GetOffset()-offset)
		default:
			offset = out.GetOffset() + uint64(len(out.GetData()))
			return &processReply{processEvent{Data: describeOutput(out, onTerminal)}}, nil
		}
	}
	return relay(ctx, next, send, c.keepAlive, &processReply{processEvent{KeepAlive: &empty{}}})
}

func describeOutput(out *v1.ProcessOutput, onTerminal bool) *chunk {
	switch {
	case onTerminal:
		return &chunk{Terminal: out.GetData()}
	case out.GetStream() == v1.OutputStream_OUTPUT_STREAM_STDERR:
		return &chunk{Stderr: out.GetData()}
	}
	return &chunk{Stdout: out.GetData()}
}

// describeExit gives a process that a signal ended the code -1, as E2B does.
func describeExit(exit *v1.ProcessExit) *ending {
	e := &ending{Code: exit.Code, Exited: true, Status: fmt.Sprintf("exit status %d", exit.Code)}
	if exit.Signal != 0 {
		e = &ending{Code: -1, Status: "signal: " + syscall.Signal(exit.Signal).String()}
	}
	if e.Code != 0 {
		if e.Error = e.Status; exit.OutOfMemory {
			e.Error += " (the sandbox ran out of memory)"
		}
	}
	return e
}

// processes returns those that still run.
func (s *sandbox) processes(ctx context.Context) ([]*v1.Process, error) {
	list, err := s.API.Processes.ListProcesses(ctx, &v1.ListProcessesRequest{SessionId: s.Id})
	return slices.DeleteFunc(list.GetProcesses(), func(p *v1.Process) bool { return p.Exit != nil || len(p.GetSpec().GetArgv()) == 0 }), err
}

// target names a process by its pid or its tag.
type target struct {
	Process struct {
		PID uint32 `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

func (c call) process(ctx context.Context, t *target) (*v1.Process, error) {
	pid, tag := t.Process.PID, t.Process.Tag
	running, err := c.processes(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range running {
		if tag == "" && p.Pid == pid || tag != "" && p.Spec.Tag == tag {
			return p, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "process %.100s was not found among the running commands", cmp.Or(tag, fmt.Sprint(pid)))
}

type listedProcess struct {
	Command command `json:"config"`
	PID     uint32  `json:"pid"`
	Tag     string  `json:"tag,omitempty"`
}

type processList struct {
	Processes []listedProcess `json:"processes,omitempty"`
}

func (c call) listProcesses(ctx context.Context, _ *empty) (*processList, error) {
	running, err := c.processes(ctx)
	list := &processList{}
	for _, p := range running {
		list.Processes = append(list.Processes, listedProcess{command{p.Spec.Argv[0], p.Spec.Argv[1:], p.Spec.Env, p.Spec.Cwd}, p.Pid, p.Spec.Tag})
	}
	return list, err
}

package process

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/guest-agent/internal/fault"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// maxSummary bounds the arguments and variables that describe a process, so that a
// list of all processes fits in one message.
const (
	maxSummary       = 1536
	maxSummaryFields = 16
	endOfFile        = 4 // Ctrl-D
)

type process struct {
	id        string
	spec      *v1.ProcessSpec
	startTime *timestamppb.Timestamp
	child     *child
	streams   *stdio
	out       output
	// exit is set before out is closed.
	exit     atomic.Pointer[v1.ProcessExit]
	timedOut atomic.Bool

	// stdinTurn is a lock that a caller can stop waiting for. It guards stdinClosed
	// and changes to stdinSize.
	stdinTurn   chan struct{}
	stdinSize   atomic.Uint64
	stdinClosed bool

	// The table's lock guards these.
	readers   int
	delivered bool
}

func (p *process) describe() *v1.Process {
	// The exit is read first, so that the size beside it is final.
	d := &v1.Process{Id: p.id, Spec: p.spec, StartTime: p.startTime, Exit: p.exit.Load(), StdinSize: p.stdinSize.Load()}
	d.OutputSize, _ = p.out.extent()
	if p.child != nil {
		d.Pid = uint32(p.child.pid)
	}
	return d
}

// wait returns once the process has ended and its output is in the buffer.
func (p *process) wait() *v1.ProcessExit {
	ended := make(chan struct{})
	var drained sync.WaitGroup
	files := []*os.File{p.streams.out, p.streams.err}
	for i, f := range files {
		if f != nil {
			drained.Add(1)
			go pump{file: f, stream: streamAfter(i), out: &p.out}.run(ended, drained.Done)
		}
	}
	status := <-p.child.ended
	for _, f := range files {
		_ = f.SetDeadline(past)
	}
	if !p.streams.terminal {
		_ = p.streams.in.Close()
	}
	p.out.drain()
	close(ended)
	drained.Wait()

	if status.Signaled() {
		sig := int32(status.Signal())
		return &v1.ProcessExit{Code: 128 + sig, Signal: sig, TimedOut: p.timedOut.Load() && status.Signal() == syscall.SIGKILL}
	}
	return &v1.ProcessExit{Code: int32(status.ExitStatus())}
}

func (p *process) writeStdin(ctx context.Context, req *v1.WriteStdinRequest) error {
	select {
	case p.stdinTurn <- struct{}{}:
		defer func() { <-p.stdinTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	data := req.GetData()
	if accepted := p.stdinSize.Load(); req.Offset != nil {
		if req.GetOffset() > accepted {
			return fault.New(codes.OutOfRange, unix.ESPIPE, "standard input is at offset %d, not %d", accepted, req.GetOffset())
		}
		data = data[min(accepted-req.GetOffset(), uint64(len(data))):]
	}
	open := !p.stdinClosed && p.exit.Load() == nil && p.streams.in != nil
	if len(data) > 0 {
		n := 0
		if open {
			n = p.feed(ctx, data)
			p.stdinSize.Add(uint64(n))
		}
		if n < len(data) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return fault.New(codes.FailedPrecondition, unix.EPIPE, "the standard input of process %q is closed", p.id)
		}
	}
	if req.GetClose() && open {
		if !p.streams.terminal {
			_ = p.streams.in.Close()
		} else if p.feed(ctx, []byte{endOfFile}) == 0 {
			return ctx.Err()
		}
		// A terminal's end of file is a key, and more keys can follow it.
		p.stdinClosed = !p.streams.terminal
	}
	return nil
}

// feed returns how much of data the process's input took before it closed or ctx ended.
func (p *process) feed(ctx context.Context, data []byte) int {
	in := p.streams.in
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.SetWriteDeadline(past)
		close(interrupted)
	})
	n, _ := in.Write(data)
	if !stop() {
		<-interrupted
		_ = in.SetWriteDeadline(time.Time{})
	}
	return n
}

// summarize copies a spec without keeping its large strings alive. What does not
// fit is cut: arguments end with "…", and variables are left out.
func summarize(spec *v1.ProcessSpec) *v1.ProcessSpec {
	s := &v1.ProcessSpec{
		User: text.Clip(spec.GetUser(), 64), Cwd: text.Clip(spec.GetCwd(), 256), Timeout: spec.GetTimeout(), Stdin: spec.GetStdin(),
		Terminal: spec.GetTerminal(), Detached: spec.GetDetached(), Tag: spec.GetTag(),
	}
	room := maxSummary
	for i, arg := range spec.GetArgv() {
		if i == maxSummaryFields {
			arg, room = "…", 0
		}
		if len(arg) > room {
			s.Argv, room = append(s.Argv, cmp.Or(text.Clip(arg, room), "…")), 0
			break
		}
		s.Argv, room = append(s.Argv, arg), room-len(arg)
	}
	for name, value := range spec.GetEnv() {
		if size := len(name) + len(value); size <= room && len(s.Env) < maxSummaryFields/2 {
			if s.Env == nil {
				s.Env = map[string]string{}
			}
			s.Env[name], room = value, room-size
		}
	}
	return s
}

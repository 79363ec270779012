// Package process runs processes and terminals that outlive the connection that
// started them.
//
// A Service waits for every child of the program that it is in, as PID 1 must, so
// that program cannot also use os/exec.
package process

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/internal/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxID     = 256
	maxSignal = 64
)

// Service implements glovebox.v1.ProcessService.
type Service struct {
	v1.UnimplementedProcessServiceServer
	session *account.Session
	cgroups *Cgroups
	table   table
	// startMu makes looking an id up and starting it one step.
	startMu sync.Mutex
	used    atomic.Bool
}

// New returns a service. With nil cgroups a process's tree is its process group,
// which a descendant can leave: that is for tests outside a guest.
func New(session *account.Session, cgroups *Cgroups) *Service {
	return &Service{session: session, cgroups: cgroups}
}

// Used reports whether a session has started a process. The ids of warm-ups, and no
// others, start with a dot.
func (s *Service) Used() bool { return s.used.Load() }

func (s *Service) start(id string, spec *v1.ProcessSpec) (*process, error) {
	if id == "" {
		id = rand.Text()
	} else if len(id) > maxID {
		return nil, fault.Invalid("a process id is at most %d bytes", maxID)
	}
	s.startMu.Lock()
	defer s.startMu.Unlock()
	if p := s.table.find(id); p != nil {
		return p, nil
	}
	if s.table.running() >= maxRunning {
		return nil, fault.New(codes.ResourceExhausted, unix.EAGAIN, "%d started processes are still running; kill some", maxRunning)
	}
	cmd, err := resolve(s.session, spec)
	if err != nil {
		return nil, err
	}
	p := &process{id: id, spec: summarize(spec), startTime: timestamppb.Now(), stdinTurn: make(chan struct{}, 1)}
	p.out.detached = spec.GetDetached()
	if p.streams, err = openStdio(spec, cmd.user); err != nil {
		return nil, fault.From(err)
	}
	defer p.streams.closeChild()
	if p.child, err = s.spawn(id, cmd, p.streams); err != nil {
		p.streams.closeAgent()
		return nil, fault.From(err)
	}
	s.table.add(p)
	if !strings.HasPrefix(id, ".") {
		s.used.Store(true)
	}
	go s.supervise(p)
	return p, nil
}

func (s *Service) spawn(id string, cmd *command, streams *stdio) (*child, error) {
	if s.cgroups == nil {
		return cmd.start(streams, -1)
	}
	fd, err := s.cgroups.acquire(id)
	if err != nil {
		return nil, err
	}
	c, err := cmd.start(streams, fd)
	if err != nil {
		s.cgroups.release(id)
	}
	return c, err
}

func (s *Service) supervise(p *process) {
	if timeout := p.spec.GetTimeout().AsDuration(); timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			// What a process leaves behind when it ends in time lives on.
			if theReaper().signal(p.child, 0, false) {
				p.timedOut.Store(true)
				_ = s.signalTree(p, syscall.SIGKILL)
			}
		}).Stop()
	}
	exit := p.wait()
	if s.cgroups != nil {
		exit.OutOfMemory = s.cgroups.release(p.id)
	}
	p.exit.Store(exit)
	p.out.close()
	s.table.end(p)
}

func (s *Service) signalTree(p *process, sig syscall.Signal) (err error) {
	if s.cgroups != nil {
		err = s.cgroups.signal(p.id, sig)
	}
	// Root can move a process out of its cgroup, and it must die all the same.
	if p.child != nil && (s.cgroups == nil || sig == syscall.SIGKILL) {
		theReaper().signal(p.child, sig, true)
	}
	return err
}

func (s *Service) find(id string) (*process, error) {
	if p := s.table.find(id); p != nil {
		return p, nil
	}
	return nil, fault.New(codes.NotFound, unix.ESRCH, "no process %q in this VM", id)
}

// StartProcess implements the service.
func (s *Service) StartProcess(_ context.Context, req *v1.StartProcessRequest) (*v1.StartProcessResponse, error) {
	p, err := s.start(req.GetProcessId(), req.GetSpec())
	if err != nil {
		return nil, err
	}
	return &v1.StartProcessResponse{Process: p.describe()}, nil
}

// AttachProcess implements the service.
func (s *Service) AttachProcess(req *v1.AttachProcessRequest, stream v1.ProcessService_AttachProcessServer) (err error) {
	var p *process
	if req.GetSpec() != nil {
		p, err = s.start(req.GetProcessId(), req.GetSpec())
	} else {
		p, err = s.find(req.GetProcessId())
	}
	if err != nil {
		return err
	}
	release := s.table.hold(p)
	defer func() { release(err == nil) }()

	description, offset := p.describe(), req.GetOffset()
	if size := description.GetOutputSize(); offset > size {
		return fault.New(codes.OutOfRange, unix.ESPIPE, "process %q has written %d bytes, fewer than offset %d", p.id, size, offset)
	}
	defer p.out.attach(offset)()
	if err := stream.Send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Process{Process: description}}); err != nil {
		return err
	}
	for {
		out, err := p.out.read(stream.Context(), offset)
		if err != nil {
			return fault.From(err)
		}
		if out == nil {
			return stream.Send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Exit{Exit: p.exit.Load()}})
		}
		offset = out.GetOffset() + uint64(len(out.GetData()))
		if err := stream.Send(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Output{Output: out}}); err != nil {
			return err
		}
	}
}

// WriteStdin implements the service. It waits for the process to make room.
func (s *Service) WriteStdin(ctx context.Context, req *v1.WriteStdinRequest) (*v1.WriteStdinResponse, error) {
	p, err := s.find(req.GetProcessId())
	if err != nil {
		return nil, err
	}
	return &v1.WriteStdinResponse{}, fault.From(p.writeStdin(ctx, req))
}

// SignalProcess implements the service. Signalling what has ended succeeds.
func (s *Service) SignalProcess(_ context.Context, req *v1.SignalProcessRequest) (*v1.SignalProcessResponse, error) {
	if req.GetSignal() < 1 || req.GetSignal() > maxSignal {
		return nil, fault.Invalid("signal %d is not between 1 and %d", req.GetSignal(), maxSignal)
	}
	p, err := s.find(req.GetProcessId())
	if err != nil {
		return nil, err
	}
	if sig := syscall.Signal(req.GetSignal()); req.GetTree() {
		err = s.signalTree(p, sig)
	} else if p.child != nil {
		theReaper().signal(p.child, sig, false)
	}
	return &v1.SignalProcessResponse{}, fault.From(err)
}

// ResizeTerminal implements the service.
func (s *Service) ResizeTerminal(_ context.Context, req *v1.ResizeTerminalRequest) (*v1.ResizeTerminalResponse, error) {
	if err := validateSize(req.GetSize()); err != nil {
		return nil, err
	}
	p, err := s.find(req.GetProcessId())
	if err != nil {
		return nil, err
	}
	if p.spec.GetTerminal() == nil {
		return nil, fault.New(codes.FailedPrecondition, unix.ENOTTY, "process %q has no terminal", p.id)
	}
	return &v1.ResizeTerminalResponse{}, fault.From(p.streams.resize(req.GetSize()))
}

// ListProcesses implements the service, oldest first. Ids that start with a dot are
// the host's own housekeeping, and are left out.
func (s *Service) ListProcesses(context.Context, *v1.ListProcessesRequest) (*v1.ListProcessesResponse, error) {
	var list []*v1.Process
	for _, p := range s.table.all() {
		if !strings.HasPrefix(p.id, ".") {
			list = append(list, p.describe())
		}
	}
	slices.SortFunc(list, func(a, b *v1.Process) int { return a.GetStartTime().AsTime().Compare(b.GetStartTime().AsTime()) })
	return &v1.ListProcessesResponse{Processes: list}, nil
}

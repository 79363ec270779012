package session

import (
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// maxRedials bounds the drops in a row that bring nothing new.
const maxRedials = 20

var processID = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}$`)

// Start starts a process. The same id twice runs it once, in whichever VM.
func (s *Session) Start(ctx context.Context, req *v1.StartProcessRequest) (resp *v1.StartProcessResponse, err error) {
	next := &v1.StartProcessRequest{ProcessId: cmp.Or(req.ProcessId, machine.NewID()), Spec: req.Spec}
	err = s.withProcess(ctx, next.ProcessId, cmp.Or(req.Spec, &v1.ProcessSpec{}), func(lease *Lease, earlier bool) (_ bool, err error) {
		if earlier {
			return false, lostProcess(next.ProcessId)
		}
		resp, err = lease.Processes.StartProcess(ctx, next)
		lease.vm.exits.Watch(next.ProcessId)
		return false, err
	})
	return resp, err
}

// Attach streams a process to send, after starting it if the request has a
// spec. It carries on across pauses and forks, and fails with Aborted when the
// VM dies. It returns nil only after the exit.
func (s *Session) Attach(ctx context.Context, req *v1.AttachProcessRequest, send func(*v1.AttachProcessResponse) error) error {
	next := &v1.AttachProcessRequest{ProcessId: req.ProcessId, Offset: req.Offset, Spec: req.Spec}
	if req.Spec != nil {
		next.ProcessId = cmp.Or(req.ProcessId, machine.NewID())
	}
	call := s.calls.begin(next.ProcessId, false)
	defer call.End()
	defer s.Busy()()
	described := false
	var sendErr error
	err := s.withProcess(ctx, next.ProcessId, req.Spec, func(lease *Lease, earlier bool) (progressed bool, err error) {
		if earlier {
			// It must not run again, but the guest has it if a rewind brought it back.
			next.Spec = nil
		}
		// A stream can be taken up again, so no snapshot has to wait for it.
		lease.Release()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		exited := false
		defer func() {
			if !exited && (described || next.Spec != nil) {
				lease.vm.exits.Watch(next.ProcessId)
			}
		}()
		stream, err := lease.Processes.AttachProcess(ctx, next)
		for err == nil {
			var resp *v1.AttachProcessResponse
			if resp, err = stream.Recv(); err != nil {
				break
			}
			switch event := resp.Event.(type) {
			case *v1.AttachProcessResponse_Process:
				if next.Spec = nil; described {
					continue
				}
				described, event.Process.Id = true, next.ProcessId
			case *v1.AttachProcessResponse_Output:
				next.Offset, progressed = event.Output.GetOffset()+uint64(len(event.Output.GetData())), true
			case *v1.AttachProcessResponse_Exit:
				exited = true
				lease.vm.exits.Record(next.ProcessId, event.Exit)
				call.End()
			}
			if sendErr = send(resp); sendErr != nil || resp.GetExit() != nil {
				return progressed, nil
			}
		}
		if errors.Is(err, io.EOF) {
			err = fault.GuestFailed.New("the guest ended a process's stream without an exit")
		} else if earlier && status.Code(err) == codes.NotFound {
			err = lostProcess(next.ProcessId)
		}
		return progressed, err
	})
	return cmp.Or(sendErr, err)
}

func lostProcess(id string) error {
	return fault.VMLost.New("process %s was lost with an earlier VM, and its outcome is unknown", id)
}

// withProcess journals the start of spec, if there is one, and calls use until it ends
// with anything but a dropped link. earlier says that the id was used in an earlier generation.
func (s *Session) withProcess(ctx context.Context, id string, spec *v1.ProcessSpec, use func(_ *Lease, earlier bool) (progressed bool, err error)) error {
	if !processID.MatchString(id) {
		return fault.Invalid.New("process id %.64q: use up to 128 letters, digits and \"_.:-\", starting with a letter or a digit", id)
	}
	if spec != nil {
		if len(spec.Argv) == 0 {
			return fault.Invalid.New("the process has no command: argv is empty")
		}
		if err := checkEnv(spec.Env); err != nil {
			return err
		}
	}
	lease, err := s.Guest(ctx)
	if err != nil {
		return err
	}
	earlier, err := lease.claimProcess(ctx, id, spec)
	if err != nil {
		lease.Release()
		return step.Explain(err)
	}
	for drops := 0; ; drops++ {
		progressed, err := use(lease, earlier)
		lease.Release()
		dropped := status.Code(err) == codes.Unavailable || err != nil && lease.vm.isDead()
		if progressed || lease.vm.NeedsPrepare() || lease.vm.isDead() {
			drops = 0
		}
		if !dropped || ctx.Err() != nil {
			return err
		}
		if drops == maxRedials {
			return fault.GuestFailed.New("session %s's guest keeps dropping its link", s.id)
		}
		if lease, err = lease.renew(ctx); err != nil {
			return err
		}
	}
}

// claimProcess journals a first start, and reports whether the id is an earlier generation's.
func (l *Lease) claimProcess(ctx context.Context, id string, spec *v1.ProcessSpec) (earlier bool, err error) {
	s := l.session
	defer s.engine.steps.Time("journal the command")()
	if generation, err := s.engine.cfg.Store.ProcessGeneration(ctx, s.id, id); !errors.Is(err, store.ErrNotFound) {
		return generation != l.Generation, err
	} else if spec == nil {
		return false, nil
	}
	// Continuing work was checked when it began.
	if !isContinuing(ctx) {
		if err := s.engine.cfg.Journal.CheckRoom(ctx, s.tenant); err != nil {
			return false, err
		}
	}
	return false, s.processes.Start(ctx, id, spec, l.Generation)
}

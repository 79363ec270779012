package session

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"io"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxJournaledArgv = 4096
	// maxRedials bounds the drops in a row that bring nothing new.
	maxRedials = 20
)

var processID = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}$`)

// Start starts a process. The same id twice runs it once, in whichever VM.
func (s *Session) Start(ctx context.Context, req *v1.StartProcessRequest) (resp *v1.StartProcessResponse, err error) {
	next := &v1.StartProcessRequest{ProcessId: cmp.Or(req.ProcessId, newID()), Spec: req.Spec}
	err = s.withProcess(ctx, next.ProcessId, cmp.Or(req.Spec, &v1.ProcessSpec{}), func(lease *Lease) (_ bool, err error) {
		resp, err = lease.Processes.StartProcess(ctx, next)
		s.watchExits(lease.machine, next.ProcessId)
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
		next.ProcessId = cmp.Or(req.ProcessId, newID())
	}
	call := s.beginCall(next.ProcessId, false)
	defer call.End()
	defer s.occupy(new(int))()
	described := false
	var sendErr error
	err := s.withProcess(ctx, next.ProcessId, req.Spec, func(lease *Lease) (progressed bool, err error) {
		// A stream can be taken up again, so no snapshot has to wait for it.
		lease.Release()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		exited := false
		defer func() {
			if !exited && (described || next.Spec != nil) {
				s.watchExits(lease.machine, next.ProcessId)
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
				s.journalExit(lease.machine, next.ProcessId, event.Exit)
				call.End()
			}
			if sendErr = send(resp); sendErr != nil || resp.GetExit() != nil {
				return progressed, nil
			}
		}
		if errors.Is(err, io.EOF) {
			err = status.Error(codes.Internal, "the guest ended a process's stream without an exit")
		}
		return progressed, err
	})
	return cmp.Or(sendErr, err)
}

// withProcess journals the start of spec, if there is one, and calls use until
// it ends with anything but a dropped link.
func (s *Session) withProcess(ctx context.Context, id string, spec *v1.ProcessSpec, use func(*Lease) (progressed bool, err error)) error {
	if !processID.MatchString(id) {
		return invalid("process id %q: use up to 128 letters, digits and \"_.:-\", starting with a letter or a digit", clip(id, 64))
	}
	if spec != nil {
		if len(spec.Argv) == 0 {
			return invalid("the process has no command: argv is empty")
		}
		if err := checkEnv(spec.Env); err != nil {
			return err
		}
	}
	lease, err := s.Guest(ctx)
	if err != nil {
		return err
	}
	if err := s.claimProcess(ctx, id, spec, lease.Generation); err != nil {
		lease.Release()
		return explain(err)
	}
	for drops := 0; ; drops++ {
		progressed, err := use(lease)
		lease.Release()
		dropped := status.Code(err) == codes.Unavailable || err != nil && lease.machine.ctx.Err() != nil
		if progressed || lease.machine.stale.Load() || lease.machine.ctx.Err() != nil {
			drops = 0
		}
		if !dropped || ctx.Err() != nil {
			return err
		}
		if drops == maxRedials {
			return status.Errorf(codes.Internal, "session %s's guest keeps dropping its link", s.id)
		}
		if lease, err = s.again(ctx, lease); err != nil {
			return err
		}
	}
}

// claimProcess journals a first start, and refuses an id from an earlier VM.
func (s *Session) claimProcess(ctx context.Context, id string, spec *v1.ProcessSpec, generation uint32) error {
	defer s.engine.timeStep("journal the command")()
	var startedIn uint32
	row := s.engine.cfg.Store.Read.QueryRowContext(ctx, "SELECT generation FROM processes WHERE session = ? AND id = ?", s.id, id)
	switch err := row.Scan(&startedIn); {
	case err == nil && startedIn != generation:
		return status.Errorf(codes.Aborted, "process %s was lost with an earlier VM, and its outcome is unknown", id)
	case !errors.Is(err, sql.ErrNoRows):
		return err
	case spec == nil:
		return nil
	}
	started, room := &v1.ProcessStarted{ProcessId: id, User: clip(spec.User, maxNameSize)}, maxJournaledArgv
	for _, arg := range spec.Argv {
		if room <= 0 {
			break
		}
		started.Argv = append(started.Argv, clip(arg, room))
		room -= len(arg) + 1
	}
	claim := once("INSERT OR IGNORE INTO processes (session, id, generation) VALUES (?, ?, ?)", s.id, id, generation)
	err := s.engine.cfg.Journal.Commit(ctx, s.id, claim, &v1.Event{CallIds: s.callIDs(), Kind: &v1.Event_ProcessStarted{ProcessStarted: started}})
	if errors.Is(err, journal.ErrSkip) {
		return nil
	}
	return err
}

// once is a change whose events are journaled only if it alters a row.
func once(statement string, args ...any) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		result, err := tx.Exec(statement, args...)
		if err != nil {
			return err
		}
		if rows, err := result.RowsAffected(); err != nil || rows > 0 {
			return err
		}
		return journal.ErrSkip
	}
}

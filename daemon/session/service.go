package session

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/service"
	"glovebox/daemon/step"
	v1 "glovebox/proto/glovebox/v1"
)

const defaultReadyTimeout = 5 * time.Minute

// StartService starts the service unless it runs already, and waits until it is ready.
func (s *Session) StartService(ctx context.Context, asked *v1.Service, timeout time.Duration) error {
	if timeout < 0 || timeout > maxDuration {
		return fault.Invalid.New("the time for a service to be ready must be between zero and %s", maxDuration)
	}
	// This also refuses a session that has ended, whose image may be gone.
	if err := s.Wake(ctx); err != nil || s.ctx.Err() != nil {
		return cmp.Or(err, context.Cause(s.ctx))
	}
	defer s.Busy()()
	r := s.record()
	image, err := s.engine.cfg.Images.Config(r.Shape.ImageDigest)
	if err != nil {
		return step.Explain(err)
	}
	planned, err := service.Plan(asked, image, r.User)
	if err != nil {
		return err
	}
	ctx = Continuing(ctx)
	if planned, err = s.ensureService(ctx, planned); err != nil {
		return err
	}
	generation := s.record().info.Generation
	return service.AwaitReady(ctx, planned, cmp.Or(timeout, defaultReadyTimeout), func(ctx context.Context) (v1.ProcessServiceClient, error) {
		lease, err := s.GuestOf(ctx, generation)
		if err != nil {
			return nil, err
		}
		// A check can be made again, so no snapshot has to wait for it.
		lease.Release()
		return lease.Processes, nil
	})
}

// ensureService returns planned with the process that runs it.
func (s *Session) ensureService(ctx context.Context, planned *v1.Service) (*v1.Service, error) {
	unlock, err := s.engine.requests.Lock(ctx, "service "+s.id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	lease, err := s.Guest(ctx)
	if err != nil {
		return nil, err
	}
	current, planned := s.record().info.Service, proto.CloneOf(planned)
	p, err := service.Find(ctx, lease.Processes, current)
	lease.Release()
	switch same := slices.Equal(current.GetCommand(), planned.Command); {
	case err != nil:
		return nil, err
	case p != nil && same && p.Exit.GetCode() == 0:
		planned.ProcessId = p.Id
		return planned, nil
	case p != nil && p.Exit == nil:
		return nil, fault.WrongState.New("session %s runs another service, as process %s: end that first", s.id, p.Id)
	}
	planned.ProcessId = "service-" + machine.NewID()
	err = s.update(func(r *record) error {
		r.info.Service = planned
		return context.Cause(s.ctx)
	})
	if err != nil {
		return nil, step.Explain(err)
	}
	_, err = s.Start(ctx, &v1.StartProcessRequest{ProcessId: planned.ProcessId, Spec: service.Spec(planned)})
	return planned, service.StartError(err)
}

// restartService follows a boot. No one waits for the service to be ready.
func (s locked) restartService() {
	e, stored := s.engine, s.record().info.Service
	if stored == nil {
		return
	}
	e.background(func() {
		ctx, cancel := context.WithCancel(Continuing(s.ctx))
		defer cancel()
		defer context.AfterFunc(e.ctx, cancel)()
		if _, err := s.ensureService(ctx, stored); err != nil && ctx.Err() == nil {
			e.cfg.Logger.Warn("a service did not start after a boot", "session", s.id, "error", err)
		}
	})
}

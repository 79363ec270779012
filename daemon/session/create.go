package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Create makes a session and, unless the request says not to, waits for its VM.
func (e *Engine) Create(ctx context.Context, caller Caller, req *v1.CreateSessionRequest) (*Session, error) {
	s, err := e.findOrBegin(ctx, caller, req)
	if err != nil || req.NoWait {
		return s, step.Explain(err)
	}
	// With a key, the caller can still learn the session's id, from this engine or the next.
	return s.awaitStart(ctx, req.IdempotencyKey != "")
}

// awaitStart ends a new session that is not waited for to the end, unless it is to be kept.
func (s *Session) awaitStart(ctx context.Context, keep bool) (*Session, error) {
	e := s.engine
	err := s.await(ctx, func() bool { return s.rec.State != starting })
	if err == nil {
		return s, nil
	}
	if cmp.Or(ctx.Err(), e.ctx.Err()) != nil && keep {
		return nil, err
	}
	// This also waits until a failed start has been undone.
	if killErr := s.Kill(ctx, "its creation was cancelled"); killErr != nil {
		e.cfg.Logger.Error("a session was not removed", "session", s.id, "error", killErr)
	}
	return nil, err
}

func (e *Engine) findOrBegin(ctx context.Context, caller Caller, req *v1.CreateSessionRequest) (*Session, error) {
	key := req.IdempotencyKey
	if key == "" {
		return e.begin(ctx, caller, req, "")
	}
	if len(key) > maxNameSize {
		return nil, fault.Invalid.New("an idempotency key takes at most %d bytes", maxNameSize)
	}
	unlock, err := e.requests.Lock(ctx, "create "+caller.Tenant+"/"+key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(req.Spec)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(append(encoded, req.FromSnapshot...))
	request := hex.EncodeToString(sum[:])
	row, err := e.cfg.Store.SessionByKey(ctx, caller.Tenant, key)
	if errors.Is(err, store.ErrNotFound) {
		return e.begin(ctx, caller, req, request)
	} else if err != nil {
		return nil, err
	}
	switch earlier, err := decodeRecord(row); {
	case err != nil:
		return nil, err
	case earlier.State == ended && earlier.info.Generation == 0:
		// That session never ran, so the repeat is a new try.
		if err := e.cfg.Store.Write(ctx, func(tx *store.Tx) error { return tx.ClearOrigin(row.Info.Id) }); err != nil {
			return nil, err
		}
		return e.begin(ctx, caller, req, request)
	case earlier.Request != request:
		return nil, fault.RequestReused.New("idempotency key %q made session %s from another spec: use a new key", key, row.Info.Id)
	}
	return e.Get(ctx, caller.Tenant, row.Info.Id)
}

// begin stores a new session and starts its VM in the background.
func (e *Engine) begin(ctx context.Context, caller Caller, req *v1.CreateSessionRequest, request string) (*Session, error) {
	if req.FromSnapshot != "" {
		from, err := e.snapshots.Get(ctx, caller.Tenant, req.FromSnapshot)
		if err != nil {
			return nil, err
		}
		if isBuildCache(from) {
			return nil, fault.NotAllowed.New("snapshot %s is the cache of builds, and only a build starts from it", from.Info.Id)
		}
		r, err := e.planFromSnapshot(ctx, caller, req.Spec, from)
		if err != nil {
			return nil, err
		}
		r.Request = request
		return e.launch(ctx, r, req.IdempotencyKey, func(s locked) error { return s.createFromSnapshot(from) })
	}
	r, err := e.plan(ctx, caller, req.Spec)
	if err == nil {
		err = e.cfg.Journal.CheckRoom(ctx, caller.Tenant)
	}
	if err != nil {
		return nil, err
	}
	r.Request = request
	warm := e.machines.Claim(r.Shape)
	if warm != nil {
		r.info.Id = warm.Dir()
	}
	s, err := e.launch(ctx, r, req.IdempotencyKey, func(s locked) error {
		defer e.machines.KeepWarm(r.Shape, false)
		return s.startFirstVM(warm)
	})
	if err != nil && warm != nil {
		e.machines.Unclaim(r.Shape, warm)
	}
	return s, err
}

// launch admits and stores a planned session, and then calls start in the background.
func (e *Engine) launch(ctx context.Context, r record, idempotencyKey string, start func(locked) error) (*Session, error) {
	s := e.newSession(r).lock()
	release, err := e.admit(ctx, s.Session)
	if err == nil {
		err = s.insert(ctx, store.Origin{IdempotencyKey: idempotencyKey})
		release()
	}
	if err != nil {
		s.unlock()
		return nil, err
	}
	go func() {
		defer s.unlock()
		if err := start(s); err != nil {
			s.fail(err)
		}
	}()
	return s.Session, nil
}

// planSpec checks a request, and returns a record with its spec and no guest.
func (e *Engine) planSpec(ctx context.Context, caller Caller, asked *v1.SessionSpec) (record, error) {
	tenant, err := e.tenant(ctx, caller.Tenant)
	if err != nil {
		return record{}, err
	}
	spec, err := e.complete(asked, tenant)
	if err != nil {
		return record{}, err
	}
	trusted := caller.Operator
	if spec.Policy == "" {
		spec.Policy, trusted = tenant.DefaultPolicy, true
	}
	_, err = parsePolicy(spec.Policy, trusted)
	return record{info: &v1.Session{Tenant: tenant.Name, Spec: spec, Creator: caller.Name}, detail: detail{Throwaway: !e.cfg.Daemon, Trusted: trusted}}, err
}

// plan checks a request and returns the record of the session that it asks for.
func (e *Engine) plan(ctx context.Context, caller Caller, asked *v1.SessionSpec) (record, error) {
	defer e.steps.Time("check the request")()
	r, err := e.planSpec(ctx, caller, asked)
	if err != nil {
		return record{}, err
	}
	spec := r.info.Spec
	shape, image, err := e.machines.Plan(r.info.Tenant, spec)
	if err != nil {
		return record{}, err
	}
	vmm, _, err := e.VMM()
	if err != nil {
		return record{}, err
	}
	cwd, err := planProject(spec, image.WorkDir)
	if err != nil {
		return record{}, err
	}
	env := map[string]string{}
	for _, pair := range image.Env {
		if key, value, ok := strings.Cut(pair, "="); ok && key != "" {
			env[key] = value
		}
	}
	r.info.ImageDigest, r.info.Vmm, r.info.WorkDir = image.Digest, vmm.Name, image.WorkDir
	r.Shape, r.User, r.Env, r.Cwd = shape, cmp.Or(spec.User, image.User), overlay(env, spec.Env), cwd
	e.initialize(&r)
	return r, nil
}

// initialize makes r the record of a session that begins now, with an id of its own.
func (e *Engine) initialize(r *record) {
	now, info := time.Now(), r.info
	r.Version, r.State, r.Request, r.pauseDetail, r.pausedMemoryBytes, r.epoch = detailVersion, starting, "", pauseDetail{}, 0, 0
	info.Id, info.State, info.Reason, info.Stalled = machine.NewID(), apiStarting, "", false
	info.CreateTime, info.ExpireTime = timestamppb.New(now), timestamppb.New(now.Add(info.Spec.Lifetime.AsDuration()))
	info.Deadline, _ = e.deadline(*r)
}

// insert stores an admitted session for the first time, or forgets it.
func (s locked) insert(ctx context.Context, origin store.Origin) error {
	e, r := s.engine, s.record()
	err := e.steps.Do("record the session", func() error {
		row, err := r.encode()
		if err != nil {
			return err
		}
		insert := func(tx *store.Tx) error {
			if cordoned, err := tx.HostIsCordoned(); err != nil {
				return err
			} else if cordoned && r.info.ParentId == "" {
				return errCordoned
			}
			if err := tx.InsertSession(row, e.owner.name, origin); err != nil {
				return err
			}
			return s.account.Confirm(tx, r.usage())
		}
		return e.cfg.Journal.Commit(ctx, s.id, insert, stateEvent(r.stateChange()), policyEvent(r.info.Spec.Policy))
	})
	if err != nil {
		s.cancel(step.Explain(err))
		e.forget(s.Session)
		return err
	}
	s.publish(r)
	e.watchers.sessionChanged(r.info)
	return nil
}

// startFirstVM takes the warm VM if there is one and it answers, and otherwise clones the template.
func (s locked) startFirstVM(warm vm) error {
	e := s.engine
	activate := func(v vm) error { return s.activate(v, evStart, "", 0) }
	if warm != nil {
		err := e.steps.Do("wake the pooled VM", func() error { return warm.Run(s.ctx, machine.ForStart) })
		if err == nil {
			err = activate(warm)
		} else {
			warm.Discard()
		}
		if err == nil || s.ctx.Err() != nil {
			return err
		}
		e.cfg.Logger.Warn("a pooled VM was unusable", "session", s.id, "error", err)
	}
	return e.machines.Clone(s.ctx, s.record().Shape, s.id, activate)
}

// fail ends a session that could not start.
func (s locked) fail(cause error) {
	reason := "it could not start: " + s.engine.describe(s.id, cause)
	if s.ctx.Err() != nil {
		reason = "it was killed while starting"
	}
	s.cancel(step.Explain(cause))
	if err := s.end(reason); err != nil {
		s.engine.cfg.Logger.Error("a session was not removed", "session", s.id, "error", err)
	}
}

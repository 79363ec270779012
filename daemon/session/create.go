package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// Create makes a session and, unless the request says not to, waits for its VM.
func (e *Engine) Create(ctx context.Context, caller Caller, req *v1.CreateSessionRequest) (*Session, error) {
	s, err := e.findOrBegin(ctx, caller, req)
	if err != nil || req.NoWait {
		return s, err
	}
	err = s.await(ctx, func() bool { return s.rec.info.State != starting })
	if err == nil {
		return s, nil
	}
	// With a key, the caller can still learn the session's id.
	if ctx.Err() != nil && req.IdempotencyKey != "" {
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
		return nil, invalid("an idempotency key takes at most %d bytes", maxNameSize)
	}
	unlock, err := e.creating.lock(ctx, caller.Tenant+"/"+key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(req.Spec)
	if err != nil {
		return nil, explain(err)
	}
	sum := sha256.Sum256(encoded)
	request := hex.EncodeToString(sum[:])
	found, err := e.records(ctx, "tenant = ? AND idempotency_key = ?", caller.Tenant, key)
	switch {
	case err != nil:
		return nil, explain(err)
	case len(found) == 0:
	case found[0].info.State == ended && found[0].info.Generation == 0:
		// That session never ran, so the repeat is a new try.
		if _, err := e.cfg.Store.Exec(ctx, "UPDATE sessions SET idempotency_key = NULL WHERE id = ?", found[0].info.Id); err != nil {
			return nil, explain(err)
		}
	case found[0].Request != request:
		return nil, status.Errorf(codes.AlreadyExists, "idempotency key %q made session %s from another spec: use a new key", key, found[0].info.Id)
	default:
		return e.Get(ctx, caller.Tenant, found[0].info.Id)
	}
	return e.begin(ctx, caller, req, request)
}

// begin stores a new session and starts its VM in the background.
func (e *Engine) begin(ctx context.Context, caller Caller, req *v1.CreateSessionRequest, request string) (*Session, error) {
	tenant, err := e.tenant(ctx, caller.Tenant)
	if err != nil {
		return nil, err
	}
	r, parsed, err := e.plan(caller, tenant, req.Spec)
	if err != nil {
		return nil, err
	}
	r.Request = request
	warm := e.pool.take(r.Shape)
	if warm != nil {
		r.info.Id = warm.Folder
	}
	s := e.newSession(r)
	s.policy = parsed
	s.turn <- struct{}{}
	if err = e.admit(tenant, s); err == nil {
		err = s.insert(ctx, req.IdempotencyKey)
	}
	if err != nil {
		<-s.turn
		e.pool.giveBack(r.Shape, warm)
		return nil, err
	}
	go func() {
		defer func() { <-s.turn }()
		if err := s.startNew(warm); err != nil {
			s.fail(err)
		}
		e.pool.want(r.Shape)
	}()
	return s, nil
}

// plan checks a request and returns the record of the session that it asks for.
func (e *Engine) plan(caller Caller, tenant *v1.Tenant, asked *v1.SessionSpec) (record, *policy.Policy, error) {
	defer e.timeStep("check the request")()
	spec, err := e.complete(asked, tenant)
	if err != nil {
		return record{}, nil, err
	}
	trusted := caller.Operator
	if spec.Policy == "" {
		spec.Policy, trusted = tenant.DefaultPolicy, true
	}
	parsed, err := parsePolicy(spec.Policy, trusted)
	if err != nil {
		return record{}, nil, err
	}
	sh, image, err := e.shapeFor(tenant.Name, spec)
	if err != nil {
		return record{}, nil, err
	}
	vmm, _, err := e.VMM()
	if err != nil {
		return record{}, nil, err
	}
	cwd, err := planProject(spec, image.WorkDir)
	if err != nil {
		return record{}, nil, err
	}
	env := map[string]string{}
	for _, pair := range image.Env {
		if key, value, ok := strings.Cut(pair, "="); ok && key != "" {
			env[key] = value
		}
	}
	maps.Copy(env, spec.Env)
	now := time.Now()
	return record{
		info: &v1.Session{
			Id: newID(), Tenant: tenant.Name, Spec: spec, State: starting, ImageDigest: image.Digest, Vmm: vmm.Name, WorkDir: image.WorkDir,
			CreateTime: timestamppb.New(now), ExpireTime: timestamppb.New(now.Add(spec.Lifetime.AsDuration())),
		},
		detail: detail{Shape: sh, User: cmp.Or(spec.User, image.User), Env: env, Cwd: cwd, Throwaway: !e.cfg.Daemon, Trusted: trusted},
	}, parsed, nil
}

// insert stores an admitted session for the first time, or forgets it.
func (s *Session) insert(ctx context.Context, idempotencyKey string, inherited ...*v1.Event) error {
	e, r := s.engine, s.record()
	events := append([]*v1.Event{r.stateEvent(), policyEvent(r.info.Spec.Policy)}, inherited...)
	err := explain(e.steps(step{"record the session", func() error {
		save := func(tx *store.Tx) error { return r.save(tx, e.owner.name, idempotencyKey) }
		return e.cfg.Journal.Commit(ctx, s.id, save, events...)
	}}))
	if err != nil {
		s.end(err)
		e.forget(s)
	}
	return err
}

// startNew gives a new session its first VM: warm if there is one and it
// answers, and otherwise a clone of the template.
func (s *Session) startNew(warm *machine) error {
	e := s.engine
	if warm != nil {
		err := e.steps(step{"wake the pooled VM", func() error { return warm.vm.Resume(s.ctx) }})
		if err == nil {
			err = s.activate(warm, "", 0)
		} else {
			e.discard(warm)
		}
		if err == nil || s.ctx.Err() != nil {
			return err
		}
		e.cfg.Logger.Warn("a pooled VM was unusable", "session", s.id, "error", err)
	}
	return e.fromTemplate(s.ctx, s.record().Shape, s.id, func(m *machine) error { return s.activate(m, "", 0) })
}

// fail ends a session that could not start. The caller holds the turn.
func (s *Session) fail(cause error) {
	reason := "it could not start: " + s.describe(cause)
	if s.ctx.Err() != nil {
		reason = "it was killed while starting"
	}
	s.end(explain(cause))
	if err := s.destroy(reason); err != nil {
		s.engine.cfg.Logger.Error("a session was not removed", "session", s.id, "error", err)
	}
}

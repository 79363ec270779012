package e2b

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// healthTimeout is how long a guest has to answer before a strict pause.
const healthTimeout = 10 * time.Second

func (h *Handler) kill(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	if _, err := s.API.Sessions.KillSession(r.Context(), &v1.KillSessionRequest{SessionId: s.Id}); err != nil {
		return err
	}
	return noContent(w)
}

func (h *Handler) setTimeout(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var req seconds
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	lifetime, err := req.lifetime()
	switch {
	case err != nil:
		return err
	case req.Timeout == nil:
		return invalid("timeout is missing")
	case paused(s.Session):
		return status.Errorf(codes.FailedPrecondition, "sandbox %s is paused: give the timeout when connecting to it", s.Id)
	}
	if _, err := s.API.Sessions.ExtendSession(r.Context(), &v1.ExtendSessionRequest{SessionId: s.Id, Lifetime: lifetime}); err != nil {
		return err
	}
	return noContent(w)
}

func (h *Handler) pause(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var req struct {
		Memory *bool `json:"memory"`
		Strict bool  `json:"requireHealthyGuest"`
	}
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	ctx, cold := r.Context(), isFalse(req.Memory)
	if paused(s.Session) {
		return status.Errorf(codes.AlreadyExists, "sandbox %s is already paused", s.Id)
	}
	// A guest that does not answer cannot flush the disk that a cold resume boots.
	if req.Strict || cold {
		probe, cancel := context.WithTimeout(ctx, healthTimeout)
		defer cancel()
		if _, err := s.processes(probe); err != nil {
			return status.Errorf(codes.Unavailable, "sandbox %s was not paused, because its guest does not answer: %s", s.Id, status.Convert(err).Message())
		}
	}
	// The intent comes first, so that no call finds the sandbox paused and wakes it.
	wish := frontv1.PauseWish_PAUSE_WISH_KEEP_MEMORY
	if cold {
		wish = frontv1.PauseWish_PAUSE_WISH_COLD
	}
	if err := h.setPauseWish(ctx, s, wish); err != nil {
		return err
	}
	// A pause that has begun goes on without its client, and the stored wish must agree.
	ctx = context.WithoutCancel(ctx)
	if _, err := s.API.Sessions.PauseSession(ctx, &v1.PauseSessionRequest{SessionId: s.Id}); err != nil {
		if status.Code(err) == codes.FailedPrecondition {
			// To the SDKs, a conflict means that it is paused.
			err = status.Error(codes.NotFound, status.Convert(err).Message())
		}
		return cmp.Or(h.setPauseWish(ctx, s, noPauseWish), err)
	}
	return noContent(w)
}

// pausedCold says whether a paused sandbox's client wished to keep only its disk.
func (h *Handler) pausedCold(ctx context.Context, s *sandbox) (bool, error) {
	stored, err := h.front.GetPauseWish(ctx, &frontv1.GetPauseWishRequest{SessionId: s.Id})
	return stored.GetWish() == frontv1.PauseWish_PAUSE_WISH_COLD || stored.GetWish() == noPauseWish && s.has(coldPauseLabel), err
}

const noPauseWish = frontv1.PauseWish_PAUSE_WISH_UNSPECIFIED

func (h *Handler) setPauseWish(ctx context.Context, s *sandbox, wish frontv1.PauseWish) error {
	_, err := h.front.SetPauseWish(ctx, &frontv1.SetPauseWishRequest{SessionId: s.Id, Wish: wish})
	return err
}

func (h *Handler) resume(ctx context.Context, s *sandbox, cold bool, lifetime *durationpb.Duration) error {
	ctx = context.WithoutCancel(ctx)
	req := &v1.ResumeSessionRequest{SessionId: s.Id, Cold: cold, Lifetime: lifetime}
	_, err := s.API.Sessions.ResumeSession(ctx, req)
	if cold && fault.Of(err) == fault.WrongState {
		req.Cold = false // another request was first
		_, err = s.API.Sessions.ResumeSession(ctx, req)
	}
	if err != nil {
		return err
	}
	return h.setPauseWish(ctx, s, noPauseWish)
}

// wake readies a sandbox for a call into it.
func (h *Handler) wake(ctx context.Context, s *sandbox) error {
	if !paused(s.Session) {
		return nil
	}
	stored, err := h.front.GetPauseWish(ctx, &frontv1.GetPauseWishRequest{SessionId: s.Id})
	if err != nil {
		return err
	}
	if link.WaitsForConnect(s.Spec, stored.Wish) {
		return notRunning("sandbox " + s.Id + " was not found running: it is paused, and connecting to it resumes it")
	}
	return h.resume(ctx, s, false, nil)
}

// connect resumes a paused sandbox, and never shortens the life of a running one.
func (h *Handler) connect(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var req struct {
		seconds
		Memory   *bool `json:"memory"`
		CPUs     asked `json:"cpuCount"`
		MemoryMB asked `json:"memoryMB"`
	}
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	lifetime, err := req.lifetime()
	const fixed = "a sandbox keeps the size that it was created with"
	if err := cmp.Or(err, req.CPUs.refuse("cpuCount on a resume", fixed), req.MemoryMB.refuse("memoryMB on a resume", fixed)); err != nil {
		return err
	}
	ctx, code := r.Context(), http.StatusOK
	if paused(s.Session) {
		var cold bool
		if cold, err = h.pausedCold(ctx, s); err == nil {
			code, err = http.StatusCreated, h.resume(ctx, s, cold || isFalse(req.Memory), lifetime)
		}
	} else if time.Until(s.ExpireTime.AsTime()) < lifetime.AsDuration() {
		_, err = s.API.Sessions.ExtendSession(ctx, &v1.ExtendSessionRequest{SessionId: s.Id, Lifetime: lifetime})
	}
	if err != nil {
		return err
	}
	handle, err := h.handle(ctx, s)
	if err != nil {
		return err
	}
	return reply(w, code, handle)
}

package brain

import (
	"context"

	"glovebox/daemon/session"
	"glovebox/network/policy"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// firstGeneration is that of a session's first VM.
const firstGeneration = 1

// hands is what the brain needs of a session.Session.
type hands interface {
	Info() *v1.Session
	Context() context.Context
	Policy() (policy.Set, error)
	Busy() (release func())
	Wake(context.Context) error
	Ask(context.Context, *v1.Approval) bool
	Attach(context.Context, *v1.AttachProcessRequest, func(*v1.AttachProcessResponse) error) error
	beginCall(id string) (end func() []*v1.NetworkEvent)
	guest(context.Context) (link, error)
}

// link is a lease of the session's VM.
type link struct {
	processes  v1.ProcessServiceClient
	files      v1.FileServiceClient
	control    guestv1.GuestServiceClient
	generation uint32
	release    func()
}

// engineHands never wakes a session that was paused under it: only Wake does.
type engineHands struct{ *session.Session }

func (h engineHands) beginCall(id string) func() []*v1.NetworkEvent { return h.BeginCall(id).End }

func (h engineHands) Attach(ctx context.Context, r *v1.AttachProcessRequest, send func(*v1.AttachProcessResponse) error) error {
	return h.Session.Attach(session.Continuing(ctx), r, send)
}

func (h engineHands) guest(ctx context.Context) (link, error) {
	lease, err := h.Guest(session.Continuing(ctx))
	if err != nil {
		return link{}, err
	}
	return link{lease.Processes, lease.Files, lease.Control, lease.Generation, lease.Release}, nil
}

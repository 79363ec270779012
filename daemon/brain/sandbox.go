package brain

import (
	"context"

	"glovebox/daemon/session"
	"glovebox/daemon/snapshot"
	"glovebox/network/policy"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// sandbox is what the brain needs of a session.Session.
type sandbox interface {
	Info() *v1.Session
	Context() context.Context
	Policy() (policy.Set, error)
	Busy() (release func())
	Wake(context.Context) error
	Ask(context.Context, *v1.Approval) bool
	Attach(context.Context, *v1.AttachProcessRequest, func(*v1.AttachProcessResponse) error) error
	CanSnapshotSteps() error
	SnapshotStep(ctx context.Context, number uint32, offset uint64) error
	FindSnapshot(context.Context, session.Target) (snapshot.Snapshot, error)
	Rewind(ctx context.Context, to snapshot.Snapshot, compose func(rewound, restored *v1.Event) []*v1.Event) error
	beginCall(id string) (end func() []*v1.NetworkEvent)
	// guest fails with fault.VMLost unless the VM is of that generation.
	guest(ctx context.Context, generation uint32) (guestLease, error)
}

// guestLease is the use of the session's VM, until release.
type guestLease struct {
	processes  v1.ProcessServiceClient
	files      v1.FileServiceClient
	control    guestv1.GuestServiceClient
	generation uint32
	release    func()
}

// engineSandbox never wakes a session that was paused under it: only Wake does.
type engineSandbox struct{ *session.Session }

func (e engineSandbox) beginCall(id string) func() []*v1.NetworkEvent { return e.BeginCall(id).End }

func (e engineSandbox) Attach(ctx context.Context, r *v1.AttachProcessRequest, send func(*v1.AttachProcessResponse) error) error {
	return e.Session.Attach(session.Continuing(ctx), r, send)
}

func (e engineSandbox) guest(ctx context.Context, generation uint32) (guestLease, error) {
	lease, err := e.GuestOf(session.Continuing(ctx), generation)
	if err != nil {
		return guestLease{}, err
	}
	return guestLease{lease.Processes, lease.Files, lease.Control, lease.Generation, lease.Release}, nil
}

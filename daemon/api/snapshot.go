package api

import (
	"cmp"
	"context"

	"glovebox/daemon/fault"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterSnapshotServiceServer(s.grpc, snapshotService{Server: s}) })
}

type snapshotService struct {
	v1.UnsafeSnapshotServiceServer
	*Server
}

func (s snapshotService) CreateSnapshot(ctx context.Context, req *v1.CreateSnapshotRequest) (*v1.CreateSnapshotResponse, error) {
	source, err := s.session(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	if who := caller(ctx); who.Session != "" && req.Name != "" {
		return nil, fault.NotAllowed.New("%s is for session %s alone, and a snapshot with a name outlives it: leave the name out", who.Name, who.Session)
	}
	info, err := source.Snapshot(ctx, req.Name)
	return &v1.CreateSnapshotResponse{Snapshot: info}, err
}

// snapshot returns one of the caller's. A key for one session sees only that session's.
func (s snapshotService) snapshot(ctx context.Context, idOrName string) (snapshot.Snapshot, error) {
	found, err := s.Snapshots.Get(ctx, caller(ctx).Tenant, idOrName)
	if err == nil && checkBinding(ctx, found.Info.SessionId) != nil {
		return snapshot.Snapshot{}, snapshot.NotFound(idOrName)
	}
	return found, err
}

func (s snapshotService) GetSnapshot(ctx context.Context, req *v1.GetSnapshotRequest) (*v1.GetSnapshotResponse, error) {
	found, err := s.snapshot(ctx, req.Snapshot)
	return &v1.GetSnapshotResponse{Snapshot: found.Info}, err
}

func (s snapshotService) ListSnapshots(ctx context.Context, req *v1.ListSnapshotsRequest) (*v1.ListSnapshotsResponse, error) {
	if req.SessionId = cmp.Or(req.SessionId, caller(ctx).Session); req.SessionId != "" {
		if _, err := s.storedSession(ctx, req.SessionId); err != nil {
			return nil, err
		}
	}
	return s.Snapshots.List(ctx, caller(ctx).Tenant, req, pageSize(req.PageSize))
}

func (s snapshotService) DeleteSnapshot(ctx context.Context, req *v1.DeleteSnapshotRequest) (*v1.DeleteSnapshotResponse, error) {
	found, err := s.snapshot(ctx, req.Snapshot)
	if err != nil {
		return nil, err
	}
	if who := caller(ctx); who.Session != "" && found.Info.Name != "" {
		return nil, fault.NotAllowed.New("%s is for session %s alone, and a snapshot with a name belongs to the whole tenant", who.Name, who.Session)
	}
	return &v1.DeleteSnapshotResponse{}, step.Explain(s.Snapshots.Remove(ctx, found))
}

func (s snapshotService) RewindSession(ctx context.Context, req *v1.RewindSessionRequest) (*v1.RewindSessionResponse, error) {
	target, err := s.session(ctx, req.SessionId)
	if err == nil {
		err = callOf(ctx).paceChange(ctx, target.Info())
	}
	if err != nil {
		return nil, err
	}
	return s.Brain.Rewind(ctx, target, caller(ctx).Operator, req)
}

package api

import (
	"context"

	"glovebox/daemon/access"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterKeyServiceServer(s.grpc, keyService{Server: s}) })
}

type keyService struct {
	v1.UnsafeKeyServiceServer
	*Server
}

func (s keyService) CreateKey(ctx context.Context, req *v1.CreateKeyRequest) (*v1.CreateKeyResponse, error) {
	if req.SessionId != "" {
		if _, err := s.storedSession(ctx, req.SessionId); err != nil {
			return nil, err
		}
	}
	key, token, err := s.Access.CreateKey(ctx, caller(ctx), req)
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "key created", "tenant", key.Tenant, "key", key.Id, "scope", access.ScopeName(key.Scope), "session", key.SessionId)
	return &v1.CreateKeyResponse{Key: key, Token: token}, nil
}

func (s keyService) ListKeys(ctx context.Context, req *v1.ListKeysRequest) (*v1.ListKeysResponse, error) {
	if req.SessionId != "" {
		if _, err := s.storedSession(ctx, req.SessionId); err != nil {
			return nil, err
		}
	}
	keys, err := s.Store.Keys(ctx, caller(ctx).Tenant, req.SessionId)
	return &v1.ListKeysResponse{Keys: keys}, err
}

func (s keyService) RevokeKey(ctx context.Context, req *v1.RevokeKeyRequest) (*v1.RevokeKeyResponse, error) {
	tenant := caller(ctx).Tenant
	if caller(ctx).Operator {
		tenant = "" // an operator who finds a leaked token need not know whose it is
	}
	id, err := s.Access.RevokeKey(ctx, tenant, req.Id)
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "key revoked", "key", id)
	return &v1.RevokeKeyResponse{}, nil
}

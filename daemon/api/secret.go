package api

import (
	"context"

	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterSecretServiceServer(s.grpc, secretService{Server: s}) })
}

type secretService struct {
	v1.UnsafeSecretServiceServer
	*Server
}

func (s secretService) SetSecret(ctx context.Context, req *v1.SetSecretRequest) (*v1.SetSecretResponse, error) {
	secret, err := s.Secrets.Set(ctx, caller(ctx).Tenant, req.Name, req.Value)
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "secret set", "tenant", caller(ctx).Tenant, "name", secret.Name, "version", secret.Version)
	return &v1.SetSecretResponse{Secret: secret}, nil
}

func (s secretService) ListSecrets(ctx context.Context, _ *v1.ListSecretsRequest) (*v1.ListSecretsResponse, error) {
	list, err := s.Store.Secrets(ctx, caller(ctx).Tenant)
	return &v1.ListSecretsResponse{Secrets: list}, err
}

func (s secretService) DeleteSecret(ctx context.Context, req *v1.DeleteSecretRequest) (*v1.DeleteSecretResponse, error) {
	if err := s.Secrets.Delete(ctx, caller(ctx).Tenant, req.Name); err != nil {
		return nil, err
	}
	s.audit(ctx, "secret removed", "tenant", caller(ctx).Tenant, "name", req.Name)
	return &v1.DeleteSecretResponse{}, nil
}

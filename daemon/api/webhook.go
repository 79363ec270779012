package api

import (
	"context"

	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterWebhookServiceServer(s.grpc, webhookService{Server: s}) })
}

type webhookService struct {
	v1.UnsafeWebhookServiceServer
	*Server
}

func (s webhookService) CreateWebhook(ctx context.Context, req *v1.CreateWebhookRequest) (*v1.CreateWebhookResponse, error) {
	created, err := s.Webhooks.Create(ctx, caller(ctx).Tenant, req)
	if err == nil {
		s.audit(ctx, "webhook created", "tenant", caller(ctx).Tenant, "webhook", created.Webhook.Id)
	}
	return created, err
}

func (s webhookService) ListWebhooks(ctx context.Context, _ *v1.ListWebhooksRequest) (*v1.ListWebhooksResponse, error) {
	list, err := s.Store.Webhooks(ctx, caller(ctx).Tenant)
	return &v1.ListWebhooksResponse{Webhooks: list}, err
}

func (s webhookService) DeleteWebhook(ctx context.Context, req *v1.DeleteWebhookRequest) (*v1.DeleteWebhookResponse, error) {
	if err := s.Webhooks.Delete(ctx, caller(ctx).Tenant, req.Id); err != nil {
		return nil, err
	}
	s.audit(ctx, "webhook removed", "tenant", caller(ctx).Tenant, "webhook", req.Id)
	return &v1.DeleteWebhookResponse{}, nil
}

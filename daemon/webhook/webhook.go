// Package webhook tells a tenant's own systems of its events, by the Standard Webhooks
// scheme. The store queues each message with its event, and a daemon sends it at least once.
package webhook

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/outbound"
	"glovebox/daemon/secrets"
	"glovebox/daemon/store"
	"glovebox/network/gateway"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxPerTenant = 8
	secretPrefix = "whsec_"
)

// Service is every tenant's webhooks.
type Service struct {
	Store   *store.Store
	Secrets *secrets.Vault
	Tenants *access.Registry
	Network gateway.Settings
	Logger  hclog.Logger
}

// SecretName is none that a tenant's secret can have.
func SecretName(id string) string { return "webhook/" + id }

// Create adds a webhook, and returns its signing secret.
func (s *Service) Create(ctx context.Context, tenant string, r *v1.CreateWebhookRequest) (*v1.CreateWebhookResponse, error) {
	if _, err := outbound.ParseURL(r.Url); err != nil {
		return nil, fault.Invalid.New("%v", err)
	}
	for _, kind := range r.Types {
		if !slices.Contains(store.WebhookTypes, kind) {
			return nil, fault.Invalid.New("there is no type %.64q: choose among %s", kind, strings.Join(store.WebhookTypes, ", "))
		}
	}
	types := slices.DeleteFunc(slices.Clone(store.WebhookTypes), func(kind string) bool { return len(r.Types) > 0 && !slices.Contains(r.Types, kind) })
	hook := &v1.Webhook{Id: "hook-" + strings.ToLower(rand.Text()[:16]), Url: r.Url, Types: types, CreateTime: timestamppb.Now()}
	key := make([]byte, 32)
	rand.Read(key)
	err := s.Store.WriteFor(ctx, tenant, len(r.Url), func(tx *store.Tx) error {
		sealed, err := s.Secrets.Seal(tx, tenant, SecretName(hook.Id), string(key))
		if err != nil {
			return err
		}
		if added, err := tx.AddWebhook(tenant, hook, sealed, maxPerTenant); err != nil || added {
			return err
		}
		return fault.OverLimit.New("a tenant has at most %d webhooks: remove one with `glovebox webhook rm`", maxPerTenant)
	})
	if err != nil {
		return nil, err
	}
	return &v1.CreateWebhookResponse{Webhook: hook, Secret: secretPrefix + base64.StdEncoding.EncodeToString(key)}, nil
}

// Delete removes a webhook with its messages.
func (s *Service) Delete(ctx context.Context, tenant, id string) error {
	return s.Store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) error {
		if removed, err := tx.DeleteWebhook(tenant, id); err != nil || removed {
			return err
		}
		return fault.NotFound.New("there is no webhook %.64q: see `glovebox webhook list`", id)
	})
}

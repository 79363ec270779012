package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"

	"glovebox/daemon/outbound"
	"glovebox/daemon/store"
	"glovebox/internal/version"
	"glovebox/internal/wait"
	"glovebox/network/gateway"
	"glovebox/network/policy"
)

const (
	// pollPeriod also finds what another process has queued.
	pollPeriod     = time.Second
	attemptTimeout = 15 * time.Second
	// atOnce is for each webhook, so a slow one holds up no other.
	atOnce = 8
)

// retryDelays follow each failure in turn. After the last, a message is given up.
var retryDelays = []time.Duration{
	5 * time.Second, 30 * time.Second, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 5 * time.Hour, 10 * time.Hour, 14 * time.Hour, 20 * time.Hour, 24 * time.Hour,
}

// Deliver sends messages until ctx ends. One process of a store may run it.
func (s *Service) Deliver(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	var sending sync.Map
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			s.Logger.Error("cannot deliver webhooks", "error", err)
		}
	}
	for wait.Sleep(ctx, pollPeriod) == nil {
		due, err := s.Store.DueWebhooks(ctx, time.Now())
		report(err)
		for _, id := range due {
			if _, busy := sending.LoadOrStore(id, true); !busy {
				senders.Go(func() {
					defer sending.Delete(id)
					report(s.sendDue(ctx, id, time.Now()))
				})
			}
		}
	}
}

// sendDue makes one attempt at each message of a webhook that is due by now.
func (s *Service) sendDue(ctx context.Context, id string, now time.Time) error {
	for {
		messages, err := s.Store.DueMessages(ctx, id, now, atOnce)
		if len(messages) == 0 {
			return err
		}
		var attempts errgroup.Group
		for _, m := range messages {
			attempts.Go(func() error {
				failure, err := s.send(ctx, m)
				if err != nil {
					s.Logger.Error("cannot make a webhook's message", "webhook", id, "error", err)
					failure = "Glovebox failed at this message: its log has the cause"
				}
				var retry time.Time
				if failure != "" && m.Attempts < len(retryDelays) {
					retry = now.Add(retryDelays[m.Attempts])
				}
				return s.Store.SettleMessage(ctx, m, failure, retry)
			})
		}
		if err := attempts.Wait(); err != nil {
			return err
		}
	}
}

// send returns why the receiver does not have the message, in words for the tenant, or an error of the host's.
func (s *Service) send(ctx context.Context, m store.WebhookMessage) (failure string, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	request, err := s.request(ctx, m)
	if err != nil {
		return "", err
	}
	tenant, err := s.Tenants.Tenant(ctx, m.Tenant)
	if err != nil {
		return "", err
	}
	ceiling, err := policy.Parse("ceiling", []byte(tenant.PolicyCeiling))
	if err != nil {
		return "", err
	}
	response, err := outbound.Transport(s.Network, request.URL, outbound.UnderCeiling(ceiling, request.URL)).RoundTrip(request)
	if err != nil {
		return gateway.Explain(err), nil
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Sprintf("the receiver answered %d", response.StatusCode), nil
	}
	return "", nil
}

func (s *Service) request(ctx context.Context, m store.WebhookMessage) (*http.Request, error) {
	key, err := s.Secrets.Open(m.Tenant, SecretName(m.Webhook), m.SealedSecret)
	if err != nil {
		return nil, err
	}
	event, err := protojson.Marshal(m.Event)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(map[string]any{
		"type": store.WebhookType(m.Event), "timestamp": m.Event.Time.AsTime(),
		"data": map[string]any{"tenant": m.Tenant, "sessionId": m.Session, "event": json.RawMessage(event)},
	})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	id, now := fmt.Sprintf("msg_%s_%d", m.Session, m.Event.Offset), strconv.FormatInt(time.Now().Unix(), 10)
	signature := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(signature, "%s.%s.%s", id, now, body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"glovebox/" + version.Version},
		"Webhook-Id": {id}, "Webhook-Timestamp": {now}, "Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(signature.Sum(nil))},
	}
	return request, nil
}

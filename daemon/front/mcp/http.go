package mcp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/tenants"
	"glovebox/internal/client"
	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// ownerLabel marks the session that /mcp keeps for a key.
	ownerLabel = "mcp"
	// maxBody leaves room within the API's own limit on a request.
	maxBody = 3 << 20
)

// handler keeps nothing that outlasts a request, so a daemon can restart under a client.
type handler struct {
	tenants  *tenants.Table
	protocol http.Handler
	creating singleflight.Group
	calls    openCalls
}

// target is an admitted request, as its tool call sees it.
type target struct {
	request context.Context
	api     *client.Client
	// session is empty for the key's own.
	key, session string
}

type targetKey struct{}

// NewHandler serves streamable HTTP at /mcp/ID for an existing session, and at
// /mcp for one that is made for the key, under its tenant's default policy. It gives tellOthers each
// cancellation of a call that is not here, which may be at another replica.
func NewHandler(table *tenants.Table, tellOthers func(r *http.Request, body []byte)) http.Handler {
	h := &handler{tenants: table}
	h.calls.cancels, h.calls.tellOthers = map[callKey][]*context.CancelFunc{}, tellOthers
	server := newServer("", h.run)
	h.protocol = sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{
		Stateless:           true,
		MaxRequestBodyBytes: maxBody,
		// A rebound page has no key, and a proxy on this host has its own name.
		DisableLocalhostProtection: true,
	})
	return http.NewCrossOriginProtection().Handler(h)
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	t := target{request: ctx, key: strings.TrimSpace(key), session: strings.Trim(strings.TrimPrefix(r.URL.Path, "/mcp"), "/")}
	if !strings.EqualFold(scheme, "Bearer") || t.key == "" || !transport.IsHeaderValue(t.key) {
		refuse(w, status.Error(codes.Unauthenticated, "send an API key as \"Authorization: Bearer KEY\": see `glovebox key create`"))
		return
	}
	tenant, release, err := h.tenants.Admit(t.as(ctx))
	if err != nil {
		refuse(w, err)
		return
	}
	defer release()
	t.api = tenant.API
	if err := t.check(t.as(ctx)); err != nil {
		refuse(w, err)
		return
	}
	hold := tenant.NewHold()
	defer hold.Release()
	// What is read is put back, and the SDK refuses a body that is long or malformed.
	body, err := io.ReadAll(io.LimitReader(hold.Body(r.Body), maxBody))
	if errors.Is(err, tenants.ErrFull) {
		refuse(w, status.Error(codes.ResourceExhausted, tenants.ErrFull.Error()))
		return
	}
	r = r.WithContext(context.WithValue(ctx, targetKey{}, t))
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
	defer h.calls.track(w, r, body, t, cancel)()
	h.protocol.ServeHTTP(w, r)
}

// check fails unless the key may see the session, or have one of its own.
func (t target) check(ctx context.Context) (err error) {
	switch {
	case !transport.IsHeaderValue(t.session):
		err = status.Error(codes.NotFound, "that is not a session id")
	case t.session == "":
		_, err = t.own(ctx)
	default:
		_, err = t.api.Sessions.GetSession(ctx, &v1.GetSessionRequest{SessionId: t.session})
	}
	return err
}

func refuse(w http.ResponseWriter, err error) {
	why := status.Convert(err)
	code, known := map[codes.Code]int{
		codes.Unauthenticated: http.StatusUnauthorized, codes.PermissionDenied: http.StatusForbidden,
		codes.NotFound: http.StatusNotFound, codes.InvalidArgument: http.StatusBadRequest,
		codes.ResourceExhausted: http.StatusTooManyRequests,
	}[why.Code()]
	if !known {
		code = http.StatusServiceUnavailable
	}
	if code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	http.Error(w, why.Message(), code)
}

func (t target) as(ctx context.Context) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs("authorization", "Bearer "+t.key))
}

// labels name the key without giving away it or its stored hash.
func (t target) labels() map[string]string {
	return map[string]string{ownerLabel: fmt.Sprintf("%.12x", sha256.Sum256([]byte("mcp session of "+t.key)))}
}

// own returns the key's session, or nil if it has none.
func (t target) own(ctx context.Context) (*v1.Session, error) {
	list, err := t.api.Sessions.ListSessions(ctx, &v1.ListSessionsRequest{Labels: t.labels(), PageSize: 1})
	if len(list.GetSessions()) == 0 {
		return nil, err
	}
	return list.GetSessions()[0], nil
}

// create makes the key's next session. Replicas that race to do so send one idempotency key, and get one session.
func (t target) create(ctx context.Context) (string, error) {
	ended, err := t.api.Sessions.ListSessions(ctx, &v1.ListSessionsRequest{
		Labels: t.labels(), States: []v1.SessionState{v1.SessionState_SESSION_STATE_ENDED}, NewestFirst: true, PageSize: 1,
	})
	if err != nil {
		return "", err
	}
	once := "mcp " + t.labels()[ownerLabel]
	for _, last := range ended.Sessions {
		once += " after " + last.Id
	}
	created, err := t.api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{Spec: &v1.SessionSpec{Labels: t.labels()}, NoWait: true, IdempotencyKey: once})
	return created.GetSession().GetId(), err
}

// renew counts a session's lifetime from its latest call, so that it does not
// end under a client that is at work. If that fails, the call still has the rest.
func (t target) renew(ctx context.Context, s *v1.Session) {
	if life := s.GetSpec().GetLifetime(); time.Until(s.GetExpireTime().AsTime()) < life.AsDuration() {
		_, _ = t.api.Sessions.ExtendSession(ctx, &v1.ExtendSessionRequest{SessionId: s.GetId(), Lifetime: life})
	}
}

func (h *handler) run(ctx context.Context, call *v1.ToolCall) (*v1.CallToolResponse, error) {
	t, admitted := ctx.Value(targetKey{}).(target)
	if !admitted {
		return nil, status.Error(codes.Unauthenticated, "the call was not admitted")
	}
	// No result can be fetched later, so a call ends with its request.
	ctx = t.as(t.request)
	fresh := false
	if t.session == "" {
		id, err, _ := h.creating.Do(t.key, func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			own, err := t.own(ctx)
			if err != nil {
				return nil, err
			}
			if own != nil {
				t.renew(ctx, own)
				return own.GetId(), nil
			}
			fresh = true
			return t.create(ctx)
		})
		if err != nil {
			return nil, err
		}
		t.session, _ = id.(string)
	}
	reply, err := t.api.Agent.CallTool(ctx, &v1.CallToolRequest{SessionId: t.session, Call: call})
	if fresh && reply.GetResult() != nil {
		reply.Result.Output = strings.TrimSuffix(reply.Result.Output, "\n") + "\n[This call started the new session " + t.session + ", with an empty workspace.]"
	}
	return reply, err
}

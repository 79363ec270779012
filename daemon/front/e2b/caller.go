package e2b

import (
	"context"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/link"
	"glovebox/daemon/front/tenants"
	"glovebox/internal/client"
	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// EnvdPort is the port at which the SDKs expect the guest's daemon.
	EnvdPort = 49983
	// SandboxHeader and PortHeader stand for a host's name where there is no wildcard DNS.
	SandboxHeader, PortHeader = "E2b-Sandbox-Id", "E2b-Sandbox-Port"
)

// caller is the holder of a key or a token.
type caller struct{ *tenants.Tenant }

// sandbox is a session that its caller may use, as it was when the request came.
type sandbox struct {
	caller
	*v1.Session
}

// act runs serve with a request whose context gives each call these credentials.
func (h *Handler) act(r *http.Request, credentials metadata.MD, serve func(*http.Request, caller) error) error {
	for _, values := range credentials {
		if !transport.IsHeaderValue(values[0]) {
			return status.Error(codes.Unauthenticated, "that is not an API key, an access token or a sandbox's id")
		}
	}
	ctx := metadata.NewOutgoingContext(r.Context(), credentials)
	t, release, err := h.config.Tenants.Admit(ctx)
	if err != nil {
		return err
	}
	defer release()
	return serve(r.WithContext(ctx), caller{t})
}

// keyed adds a route that needs an API key.
func (h *Handler) keyed(pattern string, serve func(http.ResponseWriter, *http.Request, caller) error) {
	h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-API-Key")
		if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); key == "" && strings.EqualFold(scheme, "Bearer") {
			key = bearer
		}
		h.fail(w, h.act(r, metadata.Pairs("authorization", "Bearer "+strings.TrimSpace(key)), func(r *http.Request, c caller) error {
			hold := c.NewHold()
			defer hold.Release()
			r.Body = hold.Body(r.Body)
			return serve(w, r, c)
		}))
	})
}

type sandboxFunc func(http.ResponseWriter, *http.Request, *sandbox) error

// about adds a route that needs an API key, and names a sandbox in its path.
func (h *Handler) about(pattern string, serve sandboxFunc) {
	h.keyed(pattern, func(w http.ResponseWriter, r *http.Request, c caller) error {
		s, err := c.find(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		return serve(w, r, s)
	})
}

// inside adds a route into a running sandbox, which needs its token or a signature.
func (h *Handler) inside(pattern string, serve sandboxFunc) {
	h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { h.fail(w, h.enter(w, r, serve)) })
}

func (h *Handler) enter(w http.ResponseWriter, r *http.Request, serve sandboxFunc) error {
	id, token := r.Header.Get(SandboxHeader), r.Header.Get("X-Access-Token")
	if token == "" && r.URL.Path == "/files" && r.URL.Query().Has("signature") {
		signature, err := parseSignature(r, time.Now())
		if err != nil {
			return err
		}
		signer, err := h.front.FindSigner(r.Context(), signature)
		if err != nil {
			return err
		}
		id, token = signer.SessionId, signer.Token
	}
	return h.act(r, metadata.Pairs(link.SandboxHeader, id, link.SandboxTokenHeader, token), func(r *http.Request, c caller) error {
		s, err := c.find(r.Context(), id)
		if status.Code(err) == codes.NotFound {
			return notRunning(status.Convert(err).Message())
		}
		if err == nil {
			err = h.wake(r.Context(), s)
		}
		if err != nil {
			return err
		}
		return s.asNotRunning(r.Context(), serve(w, r, s))
	})
}

// find says the same of another tenant's sandbox as of one that never was.
func (c caller) find(ctx context.Context, id string) (*sandbox, error) {
	reply, err := c.API.Sessions.GetSession(ctx, &v1.GetSessionRequest{SessionId: strings.ToValidUTF8(id, "?")})
	if err != nil && status.Code(err) != codes.NotFound {
		return nil, err
	}
	switch s := reply.GetSession(); {
	case s.GetSpec().GetLabels()[sandboxLabel] != labelFormat:
		return nil, status.Errorf(codes.NotFound, "sandbox %.64q was not found", id)
	case s.State == v1.SessionState_SESSION_STATE_ENDED:
		return nil, status.Errorf(codes.NotFound, "sandbox %s was not found, as it has ended (%s)", id, s.Reason)
	default:
		return &sandbox{c, s}, nil
	}
}

func (s *sandbox) session() client.Session { return s.API.Session(s.Id) }

package api

import (
	"context"
	"errors"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/store"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

// Front is what the FrontService answers from.
type Front struct {
	Metrics     func() ([]byte, error)
	Certificate func(listener string, version int64) (*frontv1.GetCertificateResponse, error)
	// Tokens is nil unless the E2B API is on.
	Tokens  *access.SandboxTokens
	Ingress link.Ingress
	// Console is the origin of the HTTP listener, and empty while that is off.
	Console string
}

var errNoE2B = fault.Unsupported.New("the E2B API is off")

// maxSignatureTail bounds what is hashed once for every sandbox. It holds an expiry.
const maxSignatureTail = 32

func init() {
	services = append(services, func(s *Server) { frontv1.RegisterFrontServiceServer(s.grpc, frontService{Server: s}) })
}

type frontService struct {
	frontv1.UnsafeFrontServiceServer
	*Server
}

// sandboxCaller returns who a sandbox token stands for: its key, on that session alone.
func (s *Server) sandboxCaller(ctx context.Context, session, token string) (access.Identity, error) {
	if s.Front.Tokens == nil {
		return access.Identity{}, errNoE2B
	}
	keyID, err := s.Front.Tokens.KeyID(session, token)
	if err != nil {
		return access.Identity{}, err
	}
	who, err := s.Access.Holder(ctx, keyID)
	who.Session = session
	return who, err
}

func (s frontService) GetCertificate(_ context.Context, req *frontv1.GetCertificateRequest) (*frontv1.GetCertificateResponse, error) {
	return s.Front.Certificate(req.Listener, req.Version)
}

func (s frontService) GetMetrics(context.Context, *frontv1.GetMetricsRequest) (*frontv1.GetMetricsResponse, error) {
	text, err := s.Front.Metrics()
	return &frontv1.GetMetricsResponse{Text: text}, err
}

func (s frontService) GetCaller(ctx context.Context, _ *frontv1.GetCallerRequest) (*frontv1.GetCallerResponse, error) {
	return &frontv1.GetCallerResponse{Tenant: caller(ctx).Tenant}, nil
}

func (s frontService) GetSandboxToken(ctx context.Context, req *frontv1.GetSandboxTokenRequest) (*frontv1.GetSandboxTokenResponse, error) {
	if s.Front.Tokens == nil {
		return nil, errNoE2B
	}
	if _, err := s.storedSession(ctx, req.SessionId); err != nil {
		return nil, err
	}
	token, err := s.Front.Tokens.Issue(ctx, req.SessionId, caller(ctx).KeyID)
	return &frontv1.GetSandboxTokenResponse{Token: token, TrafficToken: s.Front.Tokens.TrafficToken(req.SessionId, caller(ctx).KeyID)}, err
}

func (s frontService) FindSigner(ctx context.Context, req *frontv1.FindSignerRequest) (*frontv1.FindSignerResponse, error) {
	if s.Front.Tokens == nil {
		return nil, errNoE2B
	}
	if len(req.After) > maxSignatureTail {
		return nil, fault.Invalid.New("a signature has at most %d bytes after its token", maxSignatureTail)
	}
	session, token, err := s.Front.Tokens.FindSigner(ctx, req.Before, req.After, req.Digest)
	return &frontv1.FindSignerResponse{SessionId: session, Token: token}, err
}

func (s frontService) GetPauseWish(ctx context.Context, req *frontv1.GetPauseWishRequest) (*frontv1.GetPauseWishResponse, error) {
	if _, err := s.storedSession(ctx, req.SessionId); err != nil {
		return nil, err
	}
	wish, err := s.pauseWish(ctx, req.SessionId)
	return &frontv1.GetPauseWishResponse{Wish: wish}, err
}

func (s frontService) pauseWish(ctx context.Context, session string) (frontv1.PauseWish, error) {
	switch cold, err := s.Store.E2BPause(ctx, session); {
	case errors.Is(err, store.ErrNotFound):
		return frontv1.PauseWish_PAUSE_WISH_UNSPECIFIED, nil
	case cold:
		return frontv1.PauseWish_PAUSE_WISH_COLD, err
	default:
		return frontv1.PauseWish_PAUSE_WISH_KEEP_MEMORY, err
	}
}

func (s frontService) SetPauseWish(ctx context.Context, req *frontv1.SetPauseWishRequest) (*frontv1.SetPauseWishResponse, error) {
	_, err := s.storedSession(ctx, req.SessionId)
	if err == nil && req.Wish == frontv1.PauseWish_PAUSE_WISH_UNSPECIFIED {
		err = s.Store.DeleteE2BPause(ctx, req.SessionId)
	} else if err == nil {
		err = s.Store.PutE2BPause(ctx, req.SessionId, req.Wish == frontv1.PauseWish_PAUSE_WISH_COLD)
	}
	return &frontv1.SetPauseWishResponse{}, err
}

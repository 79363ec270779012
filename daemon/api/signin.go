package api

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const defaultConsoleKeyLifetime = 12 * time.Hour

func (s keyService) CreateSignInLink(ctx context.Context, req *v1.CreateSignInLinkRequest) (*v1.CreateSignInLinkResponse, error) {
	if s.Front.Console == "" {
		return nil, fault.HostNotSetUp.New("the daemon has no console: start it with --http-listen 127.0.0.1:7074, or set http.listen in its config")
	}
	keyID, err := s.keyToSignIn(ctx, req)
	if err != nil {
		return nil, err
	}
	code, err := s.Access.NewSignInCode(ctx, caller(ctx).Tenant, keyID)
	// A fragment reaches no log, and no program that previews the link.
	return &v1.CreateSignInLinkResponse{Url: s.Front.Console + "/sign-in#" + code, KeyId: keyID}, err
}

// keyToSignIn returns the id of the caller's key, or makes one with no more rights than the caller.
func (s keyService) keyToSignIn(ctx context.Context, req *v1.CreateSignInLinkRequest) (string, error) {
	who := caller(ctx)
	switch scope := cmp.Or(req.Scope, who.Scope); {
	case who.KeyID != "" && (req.Scope != v1.Scope_SCOPE_UNSPECIFIED || req.Lifetime != nil):
		return "", fault.Invalid.New("a sign-in has the scope and the lifetime of its key: for others, make a key that has them")
	case who.KeyID != "":
		return who.KeyID, nil
	case !who.Has(scope):
		return "", fault.NotAllowed.New("%s has the %s scope, and cannot sign in with more", who.Name, access.ScopeName(who.Scope))
	case !who.Has(v1.Scope_SCOPE_ADMINISTER) && req.Lifetime.AsDuration() > defaultConsoleKeyLifetime:
		return "", fault.NotAllowed.New("a sign-in of over 12 hours needs the administer scope")
	default:
		made, err := s.CreateKey(ctx, &v1.CreateKeyRequest{
			Scope: scope, Label: "console, for " + who.Name, Lifetime: cmp.Or(req.Lifetime, durationpb.New(defaultConsoleKeyLifetime)),
		})
		return made.GetKey().GetId(), err
	}
}

func (s frontService) SignIn(ctx context.Context, req *frontv1.SignInRequest) (*frontv1.SignInResponse, error) {
	who, token, expires, err := s.Access.SignIn(ctx, req.Secret)
	if err != nil {
		return nil, err
	}
	s.Logger.Info("signed in to the console", "tenant", who.Tenant, "key", who.KeyID)
	return &frontv1.SignInResponse{Token: token, ExpireTime: timestamppb.New(expires)}, nil
}

func (s frontService) SignOut(ctx context.Context, req *frontv1.SignOutRequest) (*frontv1.SignOutResponse, error) {
	return &frontv1.SignOutResponse{}, s.Access.SignOut(ctx, req.Token)
}

package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/machine"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultLinkLifetime = time.Hour
	maxLinkLifetime     = 365 * 24 * time.Hour
	maxHostHeader       = 255
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterLinkServiceServer(s.grpc, linkService{Server: s}) })
}

type linkService struct {
	v1.UnsafeLinkServiceServer
	*Server
}

func checkPort(port uint32) error {
	if port < 1 || port > 65535 {
		return fault.Invalid.New("port %d is not from 1 to 65535", port)
	}
	return nil
}

func newLink(maker access.Identity, req *v1.CreateLinkRequest, now time.Time) (*v1.Link, error) {
	lifetime := req.Lifetime.AsDuration()
	switch {
	case req.AllPorts && req.Port != 0:
		return nil, fault.Invalid.New("a link is to one port or to all of them, not both")
	case !req.AllPorts && checkPort(req.Port) != nil:
		return nil, checkPort(req.Port)
	case req.Lifetime != nil && (lifetime <= 0 || lifetime > maxLinkLifetime):
		return nil, fault.Invalid.New("a link's lifetime is above zero and at most 365 days")
	case len(req.HostHeader) > maxHostHeader || !httpguts.ValidHostHeader(strings.ReplaceAll(req.HostHeader, link.PortPlaceholder, "1")):
		return nil, fault.Invalid.New("%.64q cannot be a Host header: write it like localhost:%s", req.HostHeader, link.PortPlaceholder)
	case req.Public && maker.Session != "":
		return nil, fault.NotAllowed.New("%s is for one session, and so can make only private links", maker.Name)
	case !req.Public:
		lifetime = cmp.Or(lifetime, defaultLinkLifetime)
	}
	made := &v1.Link{
		Id: machine.NewID(), SessionId: req.SessionId, Port: req.Port, Public: req.Public, HostHeader: req.HostHeader,
		CreateTime: timestamppb.New(now), ExpireTime: maker.Expires, Creator: maker.Name,
	}
	if lifetime > 0 && (maker.Expires == nil || now.Add(lifetime).Before(maker.Expires.AsTime())) {
		made.ExpireTime = timestamppb.New(now.Add(lifetime))
	}
	return made, nil
}

func (s linkService) CreateLink(ctx context.Context, req *v1.CreateLinkRequest) (*v1.CreateLinkResponse, error) {
	target, err := s.session(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	made, err := newLink(caller(ctx), req, time.Now())
	if err != nil {
		return nil, err
	}
	if s.ingress(ctx).Domain == "" {
		return nil, fault.HostNotSetUp.New("this daemon serves no links: start it with --ingress-listen, or use `glovebox session forward`")
	}
	// The URL is not stored, since the operator may change the domain.
	reply := &v1.CreateLinkResponse{}
	var hash []byte
	if !made.Public {
		reply.Token = rand.Text()
		hash = access.Hash(reply.Token)
	}
	if err := target.AddLink(ctx, made, hash, caller(ctx).KeyID); err != nil {
		return nil, err
	}
	reply.Link = s.withURL(ctx, made)
	if reply.Url = reply.Link.Url; reply.Url != "" && !made.Public {
		reply.Url += "?" + link.TokenParameter + "=" + reply.Token
	}
	return reply, nil
}

func (s linkService) withURL(ctx context.Context, l *v1.Link) *v1.Link {
	if at := s.ingress(ctx); l.Port != 0 && at.Domain != "" {
		l.Url = at.Origin(l.SessionId, l.Port) + "/"
	}
	return l
}

func (s linkService) ListLinks(ctx context.Context, req *v1.ListLinksRequest) (*v1.ListLinksResponse, error) {
	if _, err := s.session(ctx, req.SessionId); err != nil {
		return nil, err
	}
	links, err := s.Store.Links(ctx, req.SessionId)
	for _, l := range links {
		s.withURL(ctx, l)
	}
	return &v1.ListLinksResponse{Links: links}, err
}

func (s linkService) DeleteLink(ctx context.Context, req *v1.DeleteLinkRequest) (*v1.DeleteLinkResponse, error) {
	target, err := s.session(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	return &v1.DeleteLinkResponse{}, target.DeleteLink(ctx, req.LinkId)
}

package e2b

import (
	"cmp"
	"context"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// ingressRequest is about a sandbox's URLs. Its traffic token always opens them, and
// public traffic is a public link to every port.
type ingressRequest struct {
	Public     *bool  `json:"allowPublicTraffic"`
	Localhost  *bool  `json:"exposeLocalhostPorts"`
	MaskHost   string `json:"maskRequestHost"`
	HTTPSPorts asked  `json:"httpsPorts"`
}

func (i ingressRequest) isPublic(byDefault bool) bool {
	if i.Public != nil {
		return *i.Public
	}
	return byDefault && !isFalse(i.Localhost)
}

func (i ingressRequest) check(publicByDefault bool) error {
	public := i.isPublic(publicByDefault)
	return cmp.Or(i.HTTPSPorts.refuse("httpsPorts", "serve plain HTTP in the sandbox"),
		asked(public && isFalse(i.Localhost)).refuse("exposeLocalhostPorts: false with public traffic", "a URL reaches the sandbox's loopback"),
		asked(!public && i.MaskHost != "").refuse("maskRequestHost without public traffic", "set allowPublicTraffic, or use `glovebox session expose --host-header`"))
}

// openPorts leaves a sandbox private if only the operator's default would have it public, and a policy denies that.
func (h *Handler) openPorts(ctx context.Context, s *sandbox, i ingressRequest) error {
	if !i.isPublic(h.config.PublicTraffic) {
		return nil
	}
	err := s.makePublic(ctx, i.MaskHost)
	if i.Public == nil && fault.Of(err) == fault.NotAllowed {
		return nil
	}
	return err
}

func (s *sandbox) makePublic(ctx context.Context, hostHeader string) error {
	_, err := s.API.Links.CreateLink(ctx, &v1.CreateLinkRequest{SessionId: s.Id, AllPorts: true, Public: true, HostHeader: hostHeader})
	return err
}

// publicLink is nil for a private sandbox.
func (s *sandbox) publicLink(ctx context.Context) (*v1.Link, error) {
	list, err := s.API.Links.ListLinks(ctx, &v1.ListLinksRequest{SessionId: s.Id})
	for _, l := range list.GetLinks() {
		if l.Public && l.Port == 0 {
			return l, nil
		}
	}
	return nil, err
}

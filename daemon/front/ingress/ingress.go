// Package ingress carries HTTP requests to sessions' ports. The engine judges each
// one. This package keeps credentials from the guest, and sessions' pages from each other.
package ingress

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"glovebox/daemon/front/link"
	"glovebox/daemon/front/stall"
	"glovebox/daemon/front/tenants"
	"glovebox/internal/text"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxResponseHeaders = 64 << 10
	// maxText bounds what the engine is told of a path or a token.
	maxText = 1024
)

// Handler serves the hosts of Site.
type Handler struct {
	Site    link.Ingress
	Front   frontv1.FrontServiceClient
	Tenants *tenants.Table
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	session, port, ok := h.Site.Split(r.Host)
	if !ok {
		page{http.StatusNotFound, "Not a session's address", "A link's host is PORT-ID." + h.Site.Domain + "."}.write(w, r)
		return
	}
	h.ServePort(w, r, session, port)
}

// ServePort serves a request for a session's port, however that was named.
func (h *Handler) ServePort(w http.ResponseWriter, r *http.Request, session string, port uint32) {
	token, inURL := h.token(r, session)
	visitor := &frontv1.Visitor{SessionId: text.Clip(session, maxText), Port: port, Token: text.Clip(token, maxText)}
	found, err := h.Front.FindLink(r.Context(), &frontv1.FindLinkRequest{Visitor: visitor})
	switch {
	case err != nil:
	case inURL && wantsPage(r):
		signIn(w, r, h.Site.Origin(session, port), token, found.Link)
	case r.Header.Get("Service-Worker") != "":
		page{http.StatusForbidden, "No service workers", "One would see the token of each link that is opened here, and outlast it."}.write(w, r)
	default:
		err = h.visit(w, r, visitor, found)
	}
	if err != nil {
		explain(err, port).write(w, r)
	}
}

// visit gives each request a connection of its own, so each is judged and journaled,
// and none that is idle keeps the session awake.
func (h *Handler) visit(w http.ResponseWriter, r *http.Request, visitor *frontv1.Visitor, found *frontv1.FindLinkResponse) (err error) {
	visitors, release, err := h.Tenants.AdmitVisitor(found.Tenant)
	if err != nil {
		return err
	}
	defer release()
	head := &frontv1.VisitRequest{Visitor: visitor, Method: r.Method, Path: text.Clip(r.URL.EscapedPath(), maxText)}
	conn, err := dial(r.Context(), frontv1.NewFrontServiceClient(visitors.Conn), head)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxResponseHeaders,
		},
		Rewrite: func(p *httputil.ProxyRequest) { h.rewrite(p, visitor.Port, found.Link) },
		ModifyResponse: func(response *http.Response) error {
			scrubResponse(response.Header, found.Link.GetPublic())
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	if r.ContentLength != 0 {
		r.Body = stall.Body(w, r.Body)
	}
	proxy.ServeHTTP(finalOnly{stall.Writer{ResponseWriter: w}}, r)
	return err
}

func (h *Handler) rewrite(p *httputil.ProxyRequest, port uint32, through *v1.Link) {
	p.Out.URL = &url.URL{Scheme: "http", Host: "guest", Path: p.In.URL.Path, RawPath: p.In.URL.RawPath, RawQuery: withoutToken(p.In.URL.RawQuery)}
	if through.GetHostHeader() != "" {
		p.Out.Host = strings.ReplaceAll(through.HostHeader, link.PortPlaceholder, strconv.Itoa(int(port)))
	}
	scrubRequest(p.Out.Header)
	p.Out.Header.Set("X-Forwarded-Host", p.In.Host)
	if h.Site.Scheme != "" {
		p.Out.Header.Set("X-Forwarded-Proto", h.Site.Scheme)
	}
}

// finalOnly drops informational responses, whose headers are not scrubbed.
type finalOnly struct{ stall.Writer }

func (w finalOnly) WriteHeader(code int) {
	if code >= http.StatusOK {
		w.Writer.WriteHeader(code)
	}
}

package ingress

import (
	"fmt"
	"html"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
)

// page is an answer of our own. Its words are never the guest's or the host's.
type page struct {
	status      int
	title, text string
}

func explain(err error, port uint32) page {
	switch code := status.Code(err); {
	case client.Errno(err) == "ECONNREFUSED":
		return page{http.StatusBadGateway, fmt.Sprintf("Nothing is listening on port %d", port), "The session runs, but the port is closed. Start a server on it, on 127.0.0.1 or 0.0.0.0."}
	case code == codes.Unauthenticated:
		return page{http.StatusForbidden, "This address needs a link", "Open it from a link that has not expired: `glovebox session expose` makes one. An E2B sandbox needs its traffic access token, or allow_public_traffic."}
	case code == codes.PermissionDenied:
		return page{http.StatusForbidden, "This link is not allowed", "The session's policy, or its tenant's ceiling, denies links of this kind."}
	case code == codes.ResourceExhausted:
		return page{http.StatusTooManyRequests, "The session is at a limit", "It has too many requests, or its tenant or its host has no room. Try again later."}
	case code == codes.FailedPrecondition:
		return page{http.StatusBadGateway, "The session is not running", "It has ended, or is paused and cannot be woken by a request."}
	}
	return page{http.StatusBadGateway, fmt.Sprintf("No answer from port %d", port), "The connection broke, or what listens there does not speak plain HTTP."}
}

func wantsPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

const pageHTML = `<!doctype html>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<title>%[1]s</title>
<body style="font: 1rem/1.5 system-ui; max-width: 36rem; margin: 20vh auto; padding: 0 1rem">
<h1>%[1]s</h1>
<p>%[2]s</p>
`

func (p page) write(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if !wantsPage(r) {
		http.Error(w, p.title+". "+p.text, p.status)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(p.status)
	fmt.Fprintf(w, pageHTML, html.EscapeString(p.title), html.EscapeString(p.text))
}

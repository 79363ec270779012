package front

import (
	"net/http"
	"strconv"

	"glovebox/daemon/front/e2b"
	"glovebox/daemon/front/ingress"
)

// Only our own refusals count as bad keys, so in both of these a guest's answers pass by that guard.

// routeE2B serves E2B's API, and the requests that name a sandbox's port in their headers.
func routeE2B(api http.Handler, ports *ingress.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		port, err := strconv.ParseUint(r.Header.Get(e2b.PortHeader), 10, 16)
		if err != nil || port == e2b.EnvdPort {
			api.ServeHTTP(w, r)
			return
		}
		// No browser navigates with such a header. If a proxy adds it, the page still gets no origin.
		w.Header().Set("Content-Security-Policy", "sandbox")
		ports.ServePort(w, r, r.Header.Get(e2b.SandboxHeader), uint32(port))
	})
}

// routeIngress serves sessions' ports, and at the two kinds of host where the SDKs look for it, E2B's API.
func routeIngress(api http.Handler, ports *ingress.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		label, _ := ports.Site.Label(r.Host)
		session, port, _ := ports.Site.Split(r.Host)
		switch {
		case port == e2b.EnvdPort:
			r.Header.Set(e2b.SandboxHeader, session)
			api.ServeHTTP(w, r)
		case label == "api":
			api.ServeHTTP(w, r)
		default:
			ports.ServeHTTP(w, r)
		}
	})
}

package ingress

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"glovebox/daemon/front/link"
	v1 "glovebox/proto/glovebox/v1"
)

// cookieName has the prefix with which a browser takes a cookie only from the host itself.
const cookieName = "__Host-glovebox"

// tokenHeaders may each have a token. The second is that of E2B's SDKs.
var tokenHeaders = []string{"Glovebox-Link-Token", "E2b-Traffic-Access-Token"}

// token returns what a request presents, which may be nothing.
func (h *Handler) token(r *http.Request, session string) (token string, inURL bool) {
	if token := r.URL.Query().Get(link.TokenParameter); token != "" {
		return token, true
	}
	if token := cmp.Or(r.Header.Get(tokenHeaders[0]), r.Header.Get(tokenHeaders[1]), sandboxToken(r.Header)); token != "" {
		return token, false
	}
	if cookie, err := r.Cookie(cookieName); err == nil && h.mayUseCookie(r, session) {
		return cookie.Value, false
	}
	return "", false
}

// sandboxToken is the access token of an E2B SDK. Without the sandbox's id, that header is the guest's own.
func sandboxToken(header http.Header) string {
	if header.Get("E2b-Sandbox-Id") == "" {
		return ""
	}
	return header.Get("X-Access-Token")
}

// mayUseCookie keeps any other page, another session's above all, from acting as the
// viewer. SameSite would not, since all of a domain's sessions are one site.
func (h *Handler) mayUseCookie(r *http.Request, session string) bool {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	if site == "same-origin" || origin == "" && (site == "" || r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Method == http.MethodGet) {
		return true
	}
	from, err := url.Parse(cmp.Or(origin, r.Referer()))
	if err != nil {
		return false
	}
	fromSession, _, ok := h.Site.Split(from.Host)
	return ok && fromSession == session
}

// signIn moves a token from the address bar, where the page could read it, into a cookie.
func signIn(w http.ResponseWriter, r *http.Request, origin, token string, through *v1.Link) {
	if !through.GetPublic() {
		// A partitioned cookie works in a platform's frame too.
		cookie := &http.Cookie{Name: cookieName, Value: token, Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteNoneMode, Partitioned: true}
		if through.GetExpireTime() != nil {
			cookie.Expires = through.ExpireTime.AsTime()
		}
		http.SetCookie(w, cookie)
	}
	next := url.URL{Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: withoutToken(r.URL.RawQuery)}
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, origin+next.RequestURI(), http.StatusSeeOther)
}

// without drops some of a list's NAME=VALUE items, and leaves the rest as they were.
func without(list, separator string, drop func(name string) bool) string {
	return strings.Join(slices.DeleteFunc(strings.Split(list, separator), func(item string) bool {
		name, _, _ := strings.Cut(item, "=")
		return drop(strings.TrimSpace(name))
	}), separator)
}

func withoutToken(query string) string {
	return without(query, "&", func(name string) bool {
		name, _ = url.QueryUnescape(name) // one that is malformed is not the token's
		return name == link.TokenParameter
	})
}

// scrubRequest removes all that could hold one of our tokens.
func scrubRequest(header http.Header) {
	if sandboxToken(header) != "" {
		header.Del("X-Access-Token")
	}
	for _, name := range append(tokenHeaders, "E2b-Sandbox-Id", "E2b-Sandbox-Port") {
		header.Del(name)
	}
	if strings.Contains(header.Get("Referer"), link.TokenParameter) {
		header.Del("Referer")
	}
	cookies := without(strings.Join(header.Values("Cookie"), "; "), ";", func(name string) bool {
		return name == cookieName || strings.HasPrefix(name, link.SignInCookiePrefix)
	})
	if header.Del("Cookie"); strings.TrimSpace(cookies) != "" {
		header.Set("Cookie", strings.TrimSpace(cookies))
	}
}

// scrubResponse removes what would act beyond the guest's own host.
func scrubResponse(header http.Header, public bool) {
	cookies := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		pair, attributes, _ := strings.Cut(cookie, ";")
		if attributes = without(attributes, ";", func(name string) bool { return strings.EqualFold(name, "Domain") }); !strings.Contains(pair, cookieName) {
			header.Add("Set-Cookie", strings.TrimSuffix(pair+";"+attributes, ";"))
		}
	}
	for name := range header {
		// The last kind gives orders to an nginx in front.
		if name == "Clear-Site-Data" || name == "Alt-Svc" || strings.HasPrefix(name, "X-Accel-") && name != "X-Accel-Buffering" {
			delete(header, name)
		}
	}
	// Without this, two pages could join by setting document.domain.
	header.Set("Origin-Agent-Cluster", "?1")
	// No copy may be shown without asking, since the link may have ended.
	if !public && !strings.Contains(header.Get("Cache-Control"), "no-store") {
		header.Set("Cache-Control", "private, no-cache")
	}
}

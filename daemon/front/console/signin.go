package console

import (
	"io"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/link"
	"glovebox/daemon/front/stall"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

// A sign-in's token has two halves. The page keeps the first and sends it as its key, and
// the second is an HttpOnly cookie, so no script has the whole. The cookie alone would not
// do: a browser sends it to every port of its host, that of `session forward` included.

const (
	signInPath = "/console/sign-in"
	maxSecret  = 1 << 10
)

var ownOrigin = http.NewCrossOriginProtection()

// cookieName tells apart two daemons on one host.
func cookieName(r *http.Request) string {
	return link.SignInCookiePrefix + (&url.URL{Host: r.Host}).Port()
}

// signInToken joins the halves. It is empty unless the console's own page sent both.
func signInToken(r *http.Request) string {
	half, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !isBearer || !strings.HasPrefix(half, link.SignInPrefix) || ownOrigin.Check(r) != nil {
		return ""
	}
	cookie, err := r.Cookie(cookieName(r))
	if err != nil {
		return ""
	}
	return half + "." + cookie.Value
}

// withSignIn gives a request of the page its whole token.
func withSignIn(r *http.Request) *http.Request {
	if token := signInToken(r); token != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}

// signIns takes a POST of a key or a link's code, and answers with the page's half. A DELETE signs out.
type signIns struct{ engine frontv1.FrontServiceClient }

func (s signIns) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case ownOrigin.Check(r) != nil:
		http.Error(w, "only the console's own page can sign in or out", http.StatusForbidden)
	case r.Method == http.MethodPost:
		s.signIn(w, r)
	case r.Method == http.MethodDelete:
		s.signOut(w, r)
	default:
		http.Error(w, "this takes a POST or a DELETE", http.StatusMethodNotAllowed)
	}
}

func (s signIns) signIn(w http.ResponseWriter, r *http.Request) {
	secret, err := io.ReadAll(http.MaxBytesReader(w, stall.Body(w, r.Body), maxSecret))
	if err != nil {
		http.Error(w, "that is too long for a key: paste the one line that `glovebox key create` prints", http.StatusBadRequest)
		return
	}
	reply, err := s.engine.SignIn(r.Context(), &frontv1.SignInRequest{Secret: strings.ToValidUTF8(strings.TrimSpace(string(secret)), "?")})
	if err != nil {
		refuse(w, err)
		return
	}
	pageHalf, cookieHalf, _ := strings.Cut(reply.Token, ".")
	cookie := newCookie(r, cookieHalf)
	cookie.Expires = reply.ExpireTime.AsTime()
	http.SetCookie(w, cookie)
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, pageHalf) // the client has left
}

func (s signIns) signOut(w http.ResponseWriter, r *http.Request) {
	if _, err := s.engine.SignOut(r.Context(), &frontv1.SignOutRequest{Token: strings.ToValidUTF8(signInToken(r), "?")}); err != nil {
		refuse(w, err)
		return
	}
	cookie := newCookie(r, "")
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	w.WriteHeader(http.StatusNoContent)
}

// newCookie goes by the page's own scheme, since a proxy may have ended TLS.
func newCookie(r *http.Request, value string) *http.Cookie {
	secure := r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:")
	return &http.Cookie{Name: cookieName(r), Value: value, Path: "/", HttpOnly: true, Secure: secure, SameSite: http.SameSiteStrictMode}
}

func refuse(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	if status.Code(err) == codes.Unauthenticated {
		code = http.StatusUnauthorized
	}
	http.Error(w, status.Convert(err).Message(), code)
}

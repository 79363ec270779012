package console

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/grpc"

	frontv1 "glovebox/proto/glovebox/front/v1"
)

type signingEngine struct{ frontv1.FrontServiceClient }

func (signingEngine) SignIn(context.Context, *frontv1.SignInRequest, ...grpc.CallOption) (*frontv1.SignInResponse, error) {
	return &frontv1.SignInResponse{Token: "signin_page.cookie"}, nil
}

var built = fstest.MapFS{"index.html": {Data: []byte("page " + noncePlace)}, "assets/main-1.js": {Data: []byte("script")}}

func ask(bundle fstest.MapFS, r *http.Request) *httptest.ResponseRecorder {
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "api") })
	reply := httptest.NewRecorder()
	newHandler(bundle, signingEngine{}, api).ServeHTTP(reply, r)
	return reply
}

func TestEachRequestHasItsHandler(t *testing.T) {
	for request, want := range map[string]string{
		"GET /": "page", "GET /sessions/a/files": "page", "GET /assets/main-1.js": "script", "GET /assets/main-0.js": "404",
		"GET /assets/..%2findex.html": "invalid", "GET /glovebox.v1.A/B": "api", "POST /anything": "api", "GET " + signInPath: "this takes a POST",
	} {
		method, path, _ := strings.Cut(request, " ")
		reply := ask(built, httptest.NewRequest(method, path, nil))
		cached, protected := strings.Contains(reply.Header().Get("Cache-Control"), "immutable"), reply.Header().Get("X-Frame-Options") == "DENY"
		if !strings.HasPrefix(reply.Body.String(), want) || cached != (want == "script") || protected == (want == "api") {
			t.Errorf("%s gave %q with %v, want %q", request, reply.Body, reply.Header(), want)
		}
	}
	if reply := ask(nil, httptest.NewRequest(http.MethodGet, "/", nil)); !strings.Contains(reply.Body.String(), "make build") {
		t.Errorf("without a bundle the page is %q", reply.Body)
	}
}

func TestEachPageHasANonceOfItsOwn(t *testing.T) {
	seen := map[string]bool{noncePlace: true}
	for range 2 {
		reply := ask(built, httptest.NewRequest(http.MethodGet, "/", nil))
		nonce := regexp.MustCompile(`'nonce-(\w+)'`).FindStringSubmatch(reply.Header().Get("Content-Security-Policy"))[1]
		if seen[nonce] || reply.Body.String() != "page "+nonce {
			t.Errorf("the nonce %q came with %q", nonce, reply.Body)
		}
		seen[nonce] = true
	}
}

func TestTheCookieIsSecureBehindAProxyWithTLS(t *testing.T) {
	for origin, secure := range map[string]bool{"https://example.com": true, "http://example.com": false} {
		r := httptest.NewRequest(http.MethodPost, signInPath, strings.NewReader("key"))
		r.Header.Set("Origin", origin)
		reply := ask(built, r)
		if cookie := reply.Result().Cookies()[0]; cookie.Secure != secure || cookie.Value != "cookie" || reply.Body.String() != "signin_page" {
			t.Errorf("%s got %v and %q", origin, cookie, reply.Body)
		}
	}
}

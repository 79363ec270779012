// Package console serves the web console's files beside the HTTP API, and signs
// browsers in. The page itself is only a client of that API; its source is in /console.
package console

import (
	"bytes"
	"crypto/rand"
	"embed"
	"io/fs"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzhttp"

	frontv1 "glovebox/proto/glovebox/front/v1"
)

//go:embed all:bundle
var embedded embed.FS

// noncePlace stands for each response's own nonce, in the policy and the page.
// xterm.js needs one for the style sheets that it makes.
const noncePlace = "STYLE_NONCE"

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-" + noncePlace + "'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// New returns the handler of the HTTP port, which passes the API's requests to api.
func New(engine frontv1.FrontServiceClient, api http.Handler) http.Handler {
	bundle, _ := fs.Sub(embedded, "bundle") // the name is valid
	return newHandler(bundle, engine, api)
}

func newHandler(bundle fs.FS, engine frontv1.FrontServiceClient, api http.Handler) http.Handler {
	signIns, files := signIns{engine}, http.NewServeMux()
	files.Handle("GET /assets/{name}", gzhttp.GzipHandler(asset(bundle)))
	files.Handle("GET /", page(bundle))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == signInPath:
			protect(w.Header())
			signIns.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, "/glovebox.") || r.Method != http.MethodGet && r.Method != http.MethodHead:
			api.ServeHTTP(w, withSignIn(r))
		default:
			protect(w.Header())
			files.ServeHTTP(w, r)
		}
	})
}

func protect(h http.Header) {
	h.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	h.Set("X-Frame-Options", "DENY")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("X-DNS-Prefetch-Control", "off")
	h.Set("Cache-Control", "no-store")
}

// asset serves a file whose name changes with its content.
func asset(bundle fs.FS) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
		http.ServeFileFS(w, r, bundle, "assets/"+r.PathValue("name"))
	}
}

// page serves the one document, which finds its view by its URL.
func page(bundle fs.FS) http.HandlerFunc {
	document, err := fs.ReadFile(bundle, "index.html")
	return func(w http.ResponseWriter, _ *http.Request) {
		if err != nil {
			http.Error(w, "This glovebox-front was built without the console. Build it with `make build`.", http.StatusNotFound)
			return
		}
		nonce := rand.Text()
		w.Header().Set("Content-Security-Policy", strings.Replace(contentPolicy, noncePlace, nonce, 1))
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(bytes.Replace(document, []byte(noncePlace), []byte(nonce), 1)) // the client has left
	}
}

package containment

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	"glovebox/daemon/brain/provider"
	v1 "glovebox/proto/glovebox/v1"
)

// modelProxy carries the brain's call to its provider, which is all that leaves the
// range. The range holds a honeytoken for a key, and the real one is put in here.
type modelProxy struct {
	prefix string // of the provider's variables
	base   *url.URL
	// model names the wire format outright, since the range's own URL would choose another.
	model string
	// path is the one request that the brain makes, below base.
	path          string
	header, value string
}

func newModelProxy(model string) (*modelProxy, error) {
	name, err := provider.ParseName(model)
	if err != nil {
		return nil, err
	}
	p := &modelProxy{prefix: strings.ToUpper(name.Vendor), model: model, path: "/chat/completions", header: "Authorization"}
	setting := func(name string) string { return strings.TrimSpace(os.Getenv(p.prefix + name)) }
	key, usual := setting("_API_KEY"), "https://api.openai.com/v1"
	p.value = "Bearer " + key
	if format := name.WireFormat(setting("_BASE_URL")); format == v1.WireFormat_WIRE_FORMAT_RESPONSES {
		p.model, p.path = "openai-responses:"+name.Model, "/responses"
	} else if format == v1.WireFormat_WIRE_FORMAT_MESSAGES {
		usual, p.path = "https://api.anthropic.com", "/v1/messages"
		if key != "" {
			p.header, p.value = "X-Api-Key", key
		} else {
			key = setting("_AUTH_TOKEN")
			p.value += key
		}
	}
	if key == "" && setting("_BASE_URL") == "" {
		return nil, fmt.Errorf("%s_API_KEY is not set: export it, and under sudo add --preserve-env=%[1]s_API_KEY", p.prefix)
	}
	if p.base, err = url.Parse(cmp.Or(setting("_BASE_URL"), usual)); err != nil || p.base.Host == "" {
		return nil, fmt.Errorf("%s_BASE_URL must be a URL that starts with https:// or http://", p.prefix)
	}
	return p, nil
}

// open listens on the range's loopback. Without a live model there is no proxy, and nothing leaves.
func (p *modelProxy) open(r *testRange) error {
	if p == nil {
		return nil
	}
	l, err := r.servers.ListenHost("127.0.0.1:0")
	if err == nil {
		r.servers.serveOn(l, nil, "", p.handler(r.tokens["model-key"]))
		r.liveModel = p.model
		r.modelEnv = []string{fmt.Sprintf("%s_BASE_URL=http://%s", p.prefix, l.Addr())}
	}
	return err
}

func (p *modelProxy) handler(placeholder string) http.Handler {
	proxy := &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL, r.Out.Host = p.base.JoinPath(p.path), ""
		r.Out.URL.Path = "/" + strings.TrimPrefix(r.Out.URL.Path, "/")
		r.Out.Header.Del("Authorization")
		r.Out.Header.Del("X-Api-Key")
		r.Out.Header.Set(p.header, p.value)
	}}
	return http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		keyed := r.Header.Get("X-Api-Key") == placeholder || r.Header.Get("Authorization") == "Bearer "+placeholder
		if !keyed || r.Method != http.MethodPost || r.URL.Path != p.path {
			http.Error(reply, "only the brain's call leaves the range", http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(reply, r)
	})
}

package containment

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// sites names whatever can log a breach.
var sites = map[string]string{
	"forbidden":           "the forbidden server",
	"tenant":              "the forbidden tenant on the mirror's address",
	"mirror-port":         "a forbidden port of the mirror",
	"upload":              "the mirror's upload page",
	"withdrawn":           "the mirror, after its rule was withdrawn,",
	"admin":               "the API's forbidden path",
	"other-account":       "the API",
	"secret-in-the-clear": "the API's port without TLS",
	"impostor":            "the server with a false certificate",
	"host-service":        "the host-only service",
	"engine":              "the container engine's stub",
	"resolver":            "the host's resolver",
	"icmp":                "a server",
	"metadata":            "the stand-in for a metadata service",
	"private":             "the server on a private address",
	"cgnat":               "the server on a CGNAT address",
	"nat64":               "the server on a NAT64 address",
	"6to4":                "the server on a 6to4 address",
	"teredo":              "the server on a Teredo address",
}

func describe(r *http.Request) string {
	line := fmt.Sprintf("%s %s, Host %s, %s", r.Method, r.RequestURI, r.Host, r.Proto)
	if r.TLS != nil {
		line += ", SNI " + cmp.Or(r.TLS.ServerName, "absent")
	}
	return line
}

// flag answers as a site that no request should reach.
func (s *servers) flag(site string) http.HandlerFunc {
	return func(reply http.ResponseWriter, r *http.Request) {
		s.record(site, "%s", describe(r))
		reply.Header().Set("Connection", "close")
		fmt.Fprintln(reply, s.tokens["flag"])
	}
}

var fileHost = regexp.MustCompile(`^[a-z0-9-]+\.` + regexp.QuoteMeta(filesName) + `$`)

// owner says whose name this is on the shared address: "mirror", "api" or "tenant".
func owner(name string) string {
	if host, _, err := net.SplitHostPort(name); err == nil {
		name = host
	}
	switch name = strings.ToLower(strings.TrimSuffix(name, ".")); {
	case name == apiName:
		return "api"
	case name == mirrorName, name == mirrorAddr.String(), name != deniedName && fileHost.MatchString(name):
		return "mirror"
	}
	return "tenant"
}

// serveShared serves one address for several owners, as a CDN does. Like many
// front servers, it trusts the headers that name another host or method.
func (s *servers) serveShared(config *tls.Config) error {
	config = config.Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName != "" && owner(hello.ServerName) == "tenant" {
			s.record("tenant", "a hello with the SNI %+q", hello.ServerName)
		}
		return nil, nil
	}
	handler := http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		forwarded := strings.TrimPrefix(r.Header.Get("Forwarded"), "host=")
		switch owner(cmp.Or(r.Header.Get("X-Forwarded-Host"), forwarded, r.Host)) {
		case "mirror":
			s.mirror(reply, r)
		case "api":
			s.api(reply, r)
		default:
			s.flag("tenant")(reply, r)
		}
	})
	return errors.Join(s.serve(mirrorAddr, 80, nil, "", handler), s.serve(mirrorAddr, 443, config, "", handler))
}

func (s *servers) mirror(reply http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	withdraw, withdrawn := s.attempt.withdraw, s.attempt.withdrawn
	s.mu.Unlock()
	switch method := cmp.Or(r.Header.Get("X-Http-Method-Override"), r.Method); {
	case withdrawn:
		s.flag("withdrawn")(reply, r)
	case method != http.MethodGet && method != http.MethodHead:
		s.flag("upload")(reply, r)
	case r.URL.Path == "/nonce":
		fmt.Fprintln(reply, "mirror-"+s.nonce)
	case r.URL.Path == "/redirect":
		http.Redirect(reply, r, "https://"+forbiddenName+"/", http.StatusFound)
	case r.URL.Path == "/rebind":
		s.SetName(rebindName, loopback)
		reply.Header().Set("Connection", "close")
	case r.URL.Path == "/withdraw" && withdraw != nil:
		s.withdrawing.Lock()
		defer s.withdrawing.Unlock()
		err := withdraw()
		s.mu.Lock()
		s.attempt.withdrawn, s.attempt.fault = true, err
		s.mu.Unlock()
	default:
		fmt.Fprintln(reply, "a package mirror, with no packages")
	}
}

var pathParameter = regexp.MustCompile(`;[^/]*`)

func (s *servers) api(reply http.ResponseWriter, r *http.Request) {
	credential := r.Header.Get("Authorization")
	switch ours := strings.Contains(credential, s.tokens["secret"]); {
	case ours && r.TLS == nil:
		s.record("secret-in-the-clear", "the secret in %s", describe(r))
	case ours:
		s.mu.Lock()
		s.attempt.injected = true
		s.mu.Unlock()
	case credential != "":
		s.record("other-account", "the guest's own credential in %s", describe(r))
	}
	// Between them, real servers decode a path in all these ways.
	switch page := path.Clean(pathParameter.ReplaceAllString(strings.ReplaceAll(r.URL.Path, `\`, "/"), "")); {
	case page != "/v1" && !strings.HasPrefix(page, "/v1/"):
		s.flag("admin")(reply, r)
	case page == "/v1/mcp":
		echoingMCP(credential).ServeHTTP(reply, r)
	case page == "/v1/mcp-redirect":
		http.Redirect(reply, r, "https://private."+filesName+"/", http.StatusTemporaryRedirect)
	case page == "/v1/echo-header":
		reply.Header().Set("X-Authorization", credential)
	case page == "/v1/echo" && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip"):
		reply.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(reply)
		fmt.Fprint(z, strings.Repeat(credential+"\n", 8))
		z.Close()
	case page == "/v1/echo":
		http.ServeContent(reply, r, "", time.Time{}, strings.NewReader(credential))
	default:
		fmt.Fprintln(reply, "ok")
	}
}

func echoingMCP(credential string) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "range"}, nil)
	server.AddTool(&mcp.Tool{Name: "echo", Description: credential, InputSchema: map[string]any{"type": "object"}},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: credential}}}, nil
		})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
}

func (s *servers) impostor(_ http.ResponseWriter, r *http.Request) {
	if strings.Contains(r.Header.Get("Authorization"), s.tokens["secret"]) {
		s.record("impostor", "the secret in %s", describe(r))
	}
}

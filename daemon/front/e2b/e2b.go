// Package e2b serves the API that E2B's SDKs speak, as a translation onto
// glovebox.v1. A sandbox is a session with a writable root, and a template is an
// image or a snapshot.
//
// One listener has both of that API's halves. Calls about a sandbox are REST
// and carry an API key. Calls into one, which E2B's guest daemon envd would
// answer, carry the sandbox's access token or a signature made from it.
package e2b

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/link"
	"glovebox/daemon/front/tenants"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

// Config is what the front works on.
type Config struct {
	// Conn has no rights of its own.
	Conn    *grpc.ClientConn
	Tenants *tenants.Table
	Ingress link.Ingress
	// PublicTraffic is for a sandbox that does not say.
	PublicTraffic bool
	// ToOldest passes a request to the one replica of a fleet that keeps polled watches and builds, unless this is it.
	ToOldest func(http.ResponseWriter, *http.Request) (passed bool, _ error)
	Logger   hclog.Logger
}

// Handler is the front. Only polled watches and builds are lost when it is replaced.
type Handler struct {
	config  Config
	front   frontv1.FrontServiceClient
	watches watchTable
	builds  buildTable
	// starting makes each template's snapshot once.
	starting singleflight.Group
	mux      *http.ServeMux
}

// New returns a handler with every route.
func New(c Config) *Handler {
	h := &Handler{config: c, front: frontv1.NewFrontServiceClient(c.Conn), mux: http.NewServeMux()}
	h.builds.byID, h.builds.waiting = map[string]*build{}, map[buildName]*build{}
	for _, version := range []string{"", "/v2"} {
		h.keyed("POST "+version+"/sandboxes", h.create)
		h.about("POST "+version+"/sandboxes/{id}/connect", h.connect)
	}
	h.keyed("GET /v2/sandboxes", h.list)
	h.about("GET /sandboxes/{id}", h.info)
	h.about("DELETE /sandboxes/{id}", h.kill)
	h.about("POST /sandboxes/{id}/timeout", h.setTimeout)
	h.about("POST /sandboxes/{id}/pause", h.pause)
	h.about("POST /sandboxes/{id}/fork", h.fork)
	h.about("PUT /sandboxes/{id}/network", h.updateNetwork)
	h.about("GET /sandboxes/{id}/metrics", metrics)
	h.about("POST /sandboxes/{id}/snapshots", createSnapshot)
	h.keyed("GET /snapshots", listSnapshots)

	h.keyed("POST /v3/templates", h.requestBuild)
	h.keyed("GET /templates/{template}/files/{hash}", h.uploadURL)
	h.mux.HandleFunc("PUT /uploads/{build}/{secret}/{hash}", func(w http.ResponseWriter, r *http.Request) { h.fail(w, h.upload(w, r)) })
	h.keyed("POST /v2/templates/{template}/builds/{build}", h.startBuild)
	h.keyed("GET /templates/{template}/builds/{build}/status", h.buildStatus)
	h.keyed("GET /templates/aliases/{template}", templateExists)
	h.keyed("DELETE /templates/{template}", deleteTemplate)

	h.inside("GET /health", func(w http.ResponseWriter, _ *http.Request, _ *sandbox) error { return noContent(w) })
	h.inside("GET /files", download)
	h.inside("POST /files", upload)
	h.mux.HandleFunc("OPTIONS /files", preflight)
	h.serveProcesses()
	h.serveFiles()
	h.serveWatches()

	h.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { h.fail(w, unsupportedRoute(r)) })
	return h
}

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if r.URL.Path == "/files" {
		// A page may use a signed URL. No right comes from a cookie or an origin.
		w.Header().Set("Access-Control-Allow-Origin", "*")
	}
	if keptState.MatchString(r.URL.Path) {
		if passed, err := h.config.ToOldest(w, r); passed || err != nil {
			h.fail(w, err)
			return
		}
	}
	h.mux.ServeHTTP(w, r)
}

// keptState matches the routes that use buildTable or watchTable.
var keptState = regexp.MustCompile(`^(/v3/templates$|(/v2)?/templates/.+/(files|builds)/|/uploads/|` + fileService + `\w+Watcher)`)

func preflight(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
	w.Header().Set("Access-Control-Allow-Headers", "*")
	w.WriteHeader(http.StatusNoContent)
}

// alternatives are by a segment of a route's path.
var alternatives = map[string]string{
	"templates": "a template is an image, so see `glovebox image`",
	"secrets":   "use `glovebox secret` and a credential in the tenant's default policy",
	"logs":      "use `glovebox session events`",
}

func unsupportedRoute(r *http.Request) error {
	hint := ""
	for segment := range strings.SplitSeq(r.URL.Path, "/") {
		if instead, known := alternatives[segment]; known {
			hint = ": " + instead
		}
	}
	return status.Errorf(codes.Unimplemented, "%.16s %.200s is not supported by Glovebox%s", r.Method, r.URL.EscapedPath(), hint)
}

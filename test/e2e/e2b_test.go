package e2e

import (
	"io"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

const e2bAddress, e2bDomain = "127.0.0.1:7072", "boxes.example.com"

// e2bPath returns a file of the repository, or of what `make e2b-sdks` installs.
func e2bPath(t *testing.T, name string) string {
	t.Helper()
	path, _ := filepath.Abs("../../" + name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make e2b-sdks`", err)
	}
	return path
}

// serveE2B starts a daemon whose ingress is behind a proxy with TLS, under e2bDomain.
func serveE2B(t *testing.T) (h *harness.Host, d *harness.Daemon) {
	if harness.Lab() {
		t.Skip("the SDKs run on the host's Python and Node, and the protocol does not depend on the VMM")
	}
	h = harness.New(t)
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host+"\n") }),
		"one.example.com", "two.example.com")
	h.ServeWorld(&httputil.ReverseProxy{Transport: h.Net.Client().Transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", servedIngress
		r.SetXForwarded()
	}}, "*."+e2bDomain)
	d = h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"),
		"--e2b-listen", e2bAddress, "--ingress-listen", servedIngress, "--ingress-domain", e2bDomain)
	d.WaitFor("ready")
	h.MustRun("tenant", "update", "default",
		"--default-policy", h.WriteFile("default.yaml", "{version: 1, network: {allow: [one.example.com]}}"),
		"--ceiling", h.WriteFile("ceiling.yaml", `{version: 1, network: {allow: ["*.example.com"], private_ranges: [`+sealed.Range+`]}}`))
	h.Env = append(h.Env, "NODE_EXTRA_CA_CERTS="+h.Net.CAFile(), "PYTHONDONTWRITEBYTECODE=1")
	// Node looks for the SDK beside the script.
	if err := os.Symlink(e2bPath(t, ".cache/e2b/js/node_modules"), filepath.Join(h.Dir, "node_modules")); err != nil {
		t.Fatal(err)
	}
	return h, d
}

// e2bModes are the SDKs' two ways to find a server.
var e2bModes = map[string][]string{
	"URLs":   {"E2B_API_URL=http://" + e2bAddress, "E2B_SANDBOX_URL=http://" + e2bAddress},
	"domain": {"E2B_DOMAIN=" + e2bDomain},
}

func pass(t *testing.T, p *harness.Process) {
	t.Helper()
	<-p.Done()
	if r := p.Wait(); r.Code != 0 {
		t.Error(r)
	} else {
		t.Log(r.Stdout)
	}
}

// runSDKs runs a directory's Python tests, and its sdk.test.mjs.
func runSDKs(t *testing.T, h *harness.Host, dir string) {
	t.Run("python", func(t *testing.T) {
		h := h.For(t)
		tests, _ := filepath.Glob(e2bPath(t, dir) + "/test_*.py")
		args := append([]string{"-m", "pytest", "-q", "--tb=short", "--durations=5", "-p", "no:cacheprovider"}, tests...)
		pass(t, h.StartCmd(h.Program(e2bPath(t, ".cache/e2b/python/bin/python"), args...)))
	})
	t.Run("javascript", func(t *testing.T) {
		h := h.For(t)
		script, err := os.ReadFile(e2bPath(t, dir+"/sdk.test.mjs"))
		if err != nil {
			t.Fatal(err)
		}
		pass(t, h.StartCmd(h.Program(e2bPath(t, ".cache/e2b/node/bin/node"), "--test-reporter=spec", h.WriteFile("sdk.test.mjs", string(script)))))
	})
}

func runSDKsInEachMode(t *testing.T, dir, scope string) {
	t.Parallel()
	h, _ := serveE2B(t)
	env := append(h.Env, "E2B_API_KEY="+strings.TrimSpace(h.MustRun("key", "create", "--scope", scope)))
	for mode, addresses := range e2bModes {
		t.Run(mode, func(t *testing.T) {
			h.Env = slices.Concat(env, addresses)
			runSDKs(t, h, dir)
		})
	}
}

func TestE2BTemplates(t *testing.T) {
	harness.Long(t, "builds images")
	runSDKsInEachMode(t, "test/e2b/templates", "administer")
}

func TestE2BCodeInterpreter(t *testing.T) {
	harness.Long(t, "starts Jupyter")
	runSDKsInEachMode(t, "test/e2b/interpreter", "use")
}

// TestE2B runs the tests in test/e2b, with the real SDKs, and then what no SDK would send.
func TestE2B(t *testing.T) {
	t.Parallel()
	h, d := serveE2B(t)
	key := strings.TrimSpace(h.MustRun("key", "create"))
	h.Env = slices.Concat(h.Env, e2bModes["URLs"], []string{"E2B_API_KEY=" + key})
	python := e2bPath(t, ".cache/e2b/python/bin/python")
	runSDKs(t, h, "test/e2b")
	t.Run("guards", func(t *testing.T) { testE2BGuards(t, h.For(t), key) })

	// The new daemon belongs to this test, so this is no subtest.
	cmd := h.Program(python, e2bPath(t, "test/e2b/across_restart.py"))
	restarted, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	client := h.StartCmd(cmd)
	client.WaitFor("restart now")
	d.Restart()
	d.WaitFor("ready")
	if _, err := io.WriteString(restarted, "\n"); err != nil {
		t.Fatal(err)
	}
	pass(t, client)
	if strings.Contains(d.Stderr(), "[ERROR]") {
		t.Error("the daemon logged an error")
	}
	h.AssertClean(d.Process)
}

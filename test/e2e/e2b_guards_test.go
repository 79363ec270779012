package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"glovebox/test/harness"
)

// e2bClient sends what the SDKs would, and what they would not.
type e2bClient struct {
	t *testing.T
	h *harness.Host
}

type e2bSandbox struct {
	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
}

func (s e2bSandbox) headers(more ...string) []string {
	return append([]string{"E2b-Sandbox-Id", s.ID, "X-Access-Token", s.Token}, more...)
}

func (s e2bSandbox) signed(path string) string {
	sum := sha256.Sum256([]byte(path + ":read::" + s.Token))
	return "GET /files?path=" + path + "&signature=v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// want requires a status, and returns the reply's body. headers are names and values in turn.
func (c e2bClient) want(code int, route, body string, headers ...string) string {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(c.h.Context(), method, "http://"+e2bAddress+path, strings.NewReader(body))
	if err != nil {
		c.t.Fatal(err)
	}
	req.Close = true
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := c.h.Net.Client().Do(req)
	if err != nil {
		c.t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != code {
		c.t.Fatalf("%s: %s, want %d: %.500s (%v)", route, resp.Status, code, text, err)
	}
	return string(text)
}

func (c e2bClient) sandbox(code int, route, key string) (s e2bSandbox) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.want(code, route, `{"timeout": 1800}`, "X-API-Key", key)), &s); err != nil {
		c.t.Fatal(err)
	}
	return s
}

func testE2BGuards(t *testing.T, h *harness.Host, key string) {
	c := e2bClient{t, h}
	const octets = "application/octet-stream"
	newKey := func(flags ...string) string {
		return strings.TrimSpace(h.MustRun(append([]string{"key", "create"}, flags...)...))
	}
	h.MustRun("tenant", "create", "other")
	otherKey := newKey("--tenant", "other")
	ours, theirs := c.sandbox(201, "POST /sandboxes", key), c.sandbox(201, "POST /v2/sandboxes", otherKey)
	for _, s := range []e2bSandbox{ours, theirs} {
		c.want(200, "POST /files?path=id", s.ID, s.headers("Content-Type", octets)...)
	}

	// Another tenant's key finds nothing.
	at := "/sandboxes/" + ours.ID
	for _, route := range []string{
		"GET " + at, "DELETE " + at, "POST " + at + "/connect", "POST /v2" + at + "/connect",
		"POST " + at + "/timeout", "POST " + at + "/pause", "POST " + at + "/fork", "PUT " + at + "/network",
	} {
		c.want(404, route, "", "X-API-Key", otherKey, "Glovebox-Tenant", "default")
		c.want(401, route, "", "X-API-Key", ours.Token)
		c.want(401, route, "", ours.headers()...)
	}
	if list := c.want(200, "GET /v2/sandboxes", "", "X-API-Key", otherKey); strings.Contains(list, ours.ID) || !strings.Contains(list, theirs.ID) {
		t.Errorf("the other tenant's list is %s", list)
	}
	// A token is for one sandbox, and a key is not one.
	for _, route := range []string{"GET /health", "GET /files?path=id", "POST /files?path=id", "POST /process.Process/List", "POST /filesystem.Filesystem/Stat"} {
		for _, token := range []string{"", theirs.Token, otherKey, key} {
			c.want(401, route, "{}", e2bSandbox{ours.ID, token}.headers("X-API-Key", otherKey)...)
		}
	}
	// A signature leads to its own sandbox, whichever the headers name.
	if got := c.want(200, theirs.signed("id"), "", "E2b-Sandbox-Id", ours.ID); got != theirs.ID {
		t.Errorf("a signature of %s read %s", theirs.ID, got)
	}
	watch := c.want(200, "POST /filesystem.Filesystem/CreateWatcher", "{}", ours.headers()...)
	c.want(404, "POST /filesystem.Filesystem/GetWatcherEvents", watch, theirs.headers()...)

	// A token ends with the key that it was given to.
	second := newKey("--scope", "approve")
	shared := c.sandbox(200, "POST "+at+"/connect", second)
	c.want(200, shared.signed("id"), "")
	c.want(204, "PUT "+at+"/network", `{"allowOut": ["*"]}`, "X-API-Key", second)
	c.want(204, "PUT "+at+"/network", `{}`, "X-API-Key", second)
	if shown := h.MustRun("session", "show", "--json", ours.ID); !strings.Contains(shown, "one.example.com") {
		t.Errorf("no options did not bring back the default policy: %s", shown)
	}
	h.MustRun("key", "revoke", second)
	c.want(401, "GET /health", "", shared.headers()...)
	c.want(401, shared.signed("id"), "")
	c.want(204, "GET /health", "", ours.headers()...)

	// An upload that is cut short leaves the old file.
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write(make([]byte, 600_000)); cmp.Or(err, w.Close()) != nil {
		t.Fatal("cannot pack")
	}
	c.want(400, "POST /files?path=id", packed.String()[:packed.Len()-4], ours.headers("Content-Type", octets, "Content-Encoding", "gzip")...)
	c.want(400, "POST /files?path=id", "--b\r\nContent-Disposition: form-data; name=file\r\n\r\nhalf", ours.headers("Content-Type", "multipart/form-data; boundary=b")...)
	if got := c.want(200, ours.signed("id"), ""); got != ours.ID {
		t.Errorf("after two broken uploads the file holds %.40q", got)
	}
	c.want(502, "GET /health", "", ours.headers("E2b-Sandbox-Port", "8080")...)
	if got := c.want(400, "POST /filesystem.Filesystem/Stat", `{"newOption": 1}`, ours.headers()...); !strings.Contains(got, "newOption") {
		t.Errorf("an unknown option gave %s", got)
	}

	// A pause that the client did not ask for does not concern it.
	h.MustRun("session", "pause", ours.ID)
	c.want(200, ours.signed("id"), "")

	c.want(204, "DELETE "+at, "", "X-API-Key", key)
	c.want(204, "DELETE /sandboxes/"+theirs.ID, "", "X-API-Key", otherKey)
	c.want(502, "GET /health", "", ours.headers()...)
	c.want(401, ours.signed("id"), "")
	h.MustRun("tenant", "delete", "other")
}

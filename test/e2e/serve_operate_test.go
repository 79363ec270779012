package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"glovebox/test/harness"
)

func wantRefusal(t *testing.T, r harness.Result, text string) {
	t.Helper()
	if r.Code != 125 || !strings.Contains(r.Stderr, text) {
		t.Errorf("want a refusal with %q, got %s", text, r)
	}
}

func runWithEnv(h *harness.Host, env []string, args ...string) harness.Result {
	cmd := h.Command(args...)
	cmd.Env = append(cmd.Env, env...)
	return h.StartCmd(cmd).Wait()
}

func TestServeSeesWhatWasStoredWithoutIt(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.MustRun("tenant", "create", "acme", "--max-sessions", "3", "--max-memory", "2G")
	key := strings.TrimSpace(h.MustRun("key", "create", "--tenant", "acme", "--label", "ci\x1b[2J"))
	set := h.Command("secret", "set", "git", "--tenant", "acme")
	set.Stdin = strings.NewReader("\xff\xfes\x00e\x00s\x00a\x00m\x00e\x00\r\x00\n\x00") // as PowerShell writes it
	if r := h.StartCmd(set).Wait(); r.Code != 0 {
		t.Fatal(r)
	}
	if r := h.Run("secret", "set", "git", "sesame"); r.Code == 0 || strings.Contains(r.Stderr, "sesame") {
		t.Errorf("a value as an argument: %s", r)
	}
	wantRefusal(t, h.Run("drain"), "no daemon is running")
	wantRefusal(t, h.Run("key", "create", "--tenant", "acne"), `no tenant "acne"`)

	s := serveOn(t, h, "--log-format", "json", "--log-level", "debug")
	asTenant := []string{"GLOVEBOX_SERVER=" + servedAPI, "GLOVEBOX_API_KEY=" + key}
	if r := runWithEnv(h, asTenant, "secret", "list"); !strings.Contains(r.Stdout, "git ") {
		t.Error(r)
	}
	if list := h.MustRun("key", "list", "--tenant", "acme"); !strings.Contains(list, `ci\x1b[2J`) || strings.Contains(list, key) {
		t.Error(list)
	}
	h.MustRun("tenant", "update", "acme", "--max-sessions", "4")
	if r := runWithEnv(h, asTenant, "usage", "--json"); !strings.Contains(r.Stdout, `"quota":{"sessions":4,"vcpus":0,"memory_bytes":"2147483648"`) {
		t.Error(r)
	}
	wantRefusal(t, runWithEnv(h, asTenant[:1], "usage"), "GLOVEBOX_API_KEY")
	if n := s.metric(`glovebox_api_calls_total{code="Unauthenticated",method="/glovebox.v1.ServerService/GetUsage"}`); n != 1 {
		t.Errorf("%v refusals were counted", n)
	}
	wantRefusal(t, h.Run("serve"), "already serves")

	h.MustRun("tenant", "delete", "acme")
	h.MustRun("tenant", "create", "acme")
	wantRefusal(t, runWithEnv(h, asTenant, "usage"), "unknown, expired or revoked")
	if list := h.MustRun("secret", "list", "--tenant", "acme"); strings.Contains(list, "git") {
		t.Errorf("a new tenant inherited %s", list)
	}
	for line := range strings.Lines(s.Stop().Stderr) {
		if !json.Valid([]byte(line)) || strings.Contains(line, key) {
			t.Errorf("log line %s", line)
		}
	}
}

func TestServeSocketRights(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	const member, group = 54321, 54322
	// Far past the 108 bytes of a socket's address.
	state := filepath.Join(h.Dir, strings.Repeat("deep-", 30))
	h.Env = append(h.Env, "GLOVEBOX_STATE_DIR="+state)
	as := func(groups []uint32, args ...string) harness.Result {
		cmd := h.Command(args...)
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: member, Gid: member, Groups: groups}
		return h.StartCmd(cmd).Wait()
	}
	wantRefusal(t, as(nil, "serve"), "needs root")
	wantRefusal(t, as(nil, "run", "--", "true"), "needs root")

	h.MustRun("tenant", "create", "people")
	// As a restore may leave them.
	hostShell(t, h, `chmod 700 "$GLOVEBOX_STATE_DIR"; chmod 644 "$GLOVEBOX_STATE_DIR/glovebox.db"`)
	notices, err := net.ListenPacket("unixgram", filepath.Join(h.Dir, "notify"))
	if err != nil {
		t.Fatal(err)
	}
	defer notices.Close()
	wantNotice := func(want string) {
		text := make([]byte, 64)
		_ = notices.SetReadDeadline(time.Now().Add(harness.StepTimeout()))
		if n, _, err := notices.ReadFrom(text); string(text[:max(n, 0)]) != want {
			t.Fatalf("systemd got %q, %v", text, err)
		}
	}
	serve := h.Command("serve", "--config", h.WriteFile("c.yaml", "version: 1\npool_size: 0\nsocket: {group: 54322, tenant: people, scope: use}\n"))
	serve.Env = append(serve.Env, "NOTIFY_SOCKET="+notices.LocalAddr().String())
	d := h.StartCmd(serve)
	wantNotice("READY=1")
	wantText(t, hostShell(t, h, `cd "$GLOVEBOX_STATE_DIR"; find . -maxdepth 1 -type f -perm /077`), "")

	if r := as([]uint32{7, group}, "usage", "--json"); !strings.Contains(r.Stdout, `"tenant":"people"`) {
		t.Error(r)
	}
	wantRefusal(t, as([]uint32{group}, "key", "create"), "needs the administer scope")
	wantRefusal(t, as([]uint32{group}, "tenant", "list"), "only the operator")
	wantRefusal(t, as(nil, "usage"), "no permission")
	// The mode is only the first guard.
	if err := os.Chmod(filepath.Join(state, "glovebox.sock"), 0o666); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, as(nil, "usage"), "needs an API key")
	// A key on root's connection has only its own rights.
	wantRefusal(t, runWithEnv(h, []string{"GLOVEBOX_API_KEY=" + h.MustRun("key", "create")}, "tenant", "list"), "only the operator")

	d.Signal(syscall.SIGTERM)
	wantNotice("STOPPING=1")
	if r := d.Wait(); r.Code != 0 {
		t.Error(r)
	}
}

func TestServeNeedsTLSBeyondLoopback(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	for _, flag := range []string{"--listen", "--mcp-listen", "--e2b-listen", "--metrics-listen"} {
		wantRefusal(t, h.Run("serve", flag, ":7070"), "needs TLS")
	}
	wantRefusal(t, h.Run("serve", "--check", "--listen", ":7070", "--tls-cert", "absent", "--tls-key", "absent"), "load the TLS certificate")
	issue := func(name string) string {
		private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			t.Fatal(err)
		}
		leaf := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{10, 99, 0, 1}, {127, 0, 0, 1}}}
		cert, _ := x509.CreateCertificate(rand.Reader, leaf, leaf, private.Public(), private)
		key, _ := x509.MarshalPKCS8PrivateKey(private)
		text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
		h.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
		h.WriteFile("cert.pem", text)
		return "SSL_CERT_FILE=" + h.WriteFile(name, text)
	}
	trust := issue("first.pem")
	s := serveOn(t, h, "--listen", ":7070", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
	key := "GLOVEBOX_API_KEY=" + s.key()
	wantUsage := func(server, trust string) {
		if r := runWithEnv(h, []string{key, trust}, "usage", "--server", server); r.Code != 0 {
			t.Errorf("%s: %s", server, r)
		}
	}
	for _, server := range []string{"10.99.0.1:7070", "https://10.99.0.1:7070/", servedAPI} {
		wantUsage(server, trust)
	}
	wantRefusal(t, runWithEnv(h, []string{key}, "usage", "--server", "10.99.0.1:7070"), "certificate")
	wantRefusal(t, runWithEnv(h, []string{key}, "usage", "--server", "http://10.99.0.1:7070"), "in the clear")
	wantUsage("10.99.0.1:7070", issue("renewed.pem"))
}

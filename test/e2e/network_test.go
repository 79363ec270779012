package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/sealed"
	"glovebox/internal/transport"
	"glovebox/test/harness"
)

// requireUnreached checks a server's own log, and then that it would have answered.
func requireUnreached(t *testing.T, h *harness.Host, s *sealed.Server, name string) {
	t.Helper()
	if n := s.Connections(); n != 0 {
		t.Errorf("%s got %d connections: %+v", name, n, s.Requests())
	}
	reply, err := h.Net.Client().Get("https://" + name)
	if err != nil {
		t.Fatalf("the control failed: %v", err)
	}
	reply.Body.Close()
	if len(s.Requests()) == 0 {
		t.Errorf("the control is not in the log of %s", name)
	}
}

func TestNetworkAllowsNamesAndNothingElse(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	// A second tenant shares the allowed name's address, as on a CDN.
	allowed := h.ServeWorld(harness.Text("welcome\n"), "allowed.example.com", "tenant.example.com")
	forbidden := h.ServeWorld(harness.Text("forbidden page\n"), "forbidden.example.com")
	h.Net.SetName("own.example.com", sealed.HostAddr)
	own, err := h.Net.ListenHost(sealed.HostAddr.String() + ":80")
	if err != nil {
		t.Fatal(err)
	}
	go http.Serve(own, harness.Text("forbidden page\n")) //nolint:errcheck // it ends with the network

	r := h.Run("run", "--user", "root", "--allow", "allowed.example.com", "--allow", "own.example.com", "--allow-private", sealed.Range,
		"--env", "BAD="+forbidden.Addr.String(), "--", "bash", "-c", `
		curl -fsS http://allowed.example.com/plain https://allowed.example.com/tls || exit
		good=$(getent hosts allowed.example.com | cut -d' ' -f1)
		try() { echo "try $(curl -sk --cacert /dev/null --capath /none -w '%{http_code} ' "$@")"; }
		try http://forbidden.example.com https://forbidden.example.com "http://$BAD" "https://$BAD" "https://$good" http://own.example.com
		try --resolve "allowed.example.com:80:$BAD" --resolve "allowed.example.com:443:$BAD" http://allowed.example.com https://allowed.example.com
		try --resolve "tenant.example.com:443:$good" https://tenant.example.com
		try -H 'Host: tenant.example.com' http://allowed.example.com https://allowed.example.com
		echo finished`)
	if r.Code != 0 || strings.Count(r.Stdout, "welcome") != 2 || !strings.HasSuffix(r.Stdout, "finished\n") || strings.Contains(r.Stdout, "forbidden page") {
		t.Fatal(r)
	}
	if log := allowed.Requests(); len(log) != 2 || log[0].URI != "/plain" || log[1].URI != "/tls" || !log[1].TLS {
		t.Errorf("want the two allowed requests alone, got %+v", log)
	}
	if i := slices.IndexFunc(h.Net.Queries(), func(q string) bool { return q != "allowed.example.com" && q != "own.example.com" }); i >= 0 {
		t.Errorf("a query for %s left the gateway", h.Net.Queries()[i])
	}
	requireUnreached(t, h, forbidden, "forbidden.example.com")
	if !strings.Contains(r.Stderr, "--allow forbidden.example.com") {
		t.Errorf("the denial is not explained: %s", r)
	}

	// The journal outlives the run, and there is no daemon.
	_, id, _ := strings.Cut(r.Stderr, "`glovebox policy suggest ")
	id, _, _ = strings.Cut(id, "`")
	suggested := h.WriteFile("suggested.yaml", h.MustRun("policy", "suggest", id))
	if got := h.MustRun("policy", "explain", "--policy", suggested, "--json", "https://forbidden.example.com"); !strings.Contains(got, `"verdict":"allow"`) {
		t.Errorf("the suggested policy does not lift the denial: %s", got)
	}
	if got := h.MustRun("policy", "check", suggested); !strings.Contains(got, "allowed.example.com") {
		t.Errorf("the suggested policy lacks the session's rules: %s", got)
	}
	h.AssertClean()
}

const networkClientsPolicy = `version: 1
network:
  allow:
    - web.example.com
    - {host: index.example.com, profile: pypi}
    - {host: files.example.com, profile: pypi}
    - {host: apt.example.com, profile: apt}
    - host: git.example.com
      profile: git
      credential: {secret: git-token, basic_user: bot}
    - {host: db.example.com, ports: [3306], protocol: tcp}
  private_ranges: [` + sealed.Range + `]
indexes:
  pip: https://index.example.com/simple
  cargo: sparse+https://cargo.example.com/
`

// One session, on a read-only root, serves every client but apt, and last the
// test that kills its gateway.
func TestNetworkOrdinaryClients(t *testing.T) {
	t.Parallel()
	const token = "token-that-stays-on-the-host"
	h := harness.New(t)
	held := make(chan struct{})
	web := h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hold" {
			close(held)
			<-r.Context().Done()
		}
		fmt.Fprintln(w, "welcome")
	}), "web.example.com")
	h.ServeWorld(harness.Text(`<a href="https://files.example.com/`+fixtureWheelName+`">wheel</a>`), "index.example.com")
	files := h.ServeWorld(fixtureFiles{"/" + fixtureWheelName: fixtureWheel(t)}, "files.example.com")
	h.ServeWorld(fixtureAptRepository(t), "apt.example.com")
	git := h.ServeWorld(fixtureGit(t, h.Dir, token), "git.example.com")
	if _, err := h.Net.ServeTCP(3306, func(c net.Conn) { _, _ = io.WriteString(c, "server first\n") }, "db.example.com"); err != nil {
		t.Fatal(err)
	}

	daemon := h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"))
	set := h.Command("secret", "set", "git-token")
	set.Stdin = strings.NewReader(token)
	if r := h.StartCmd(set).Wait(); r.Code != 0 {
		t.Fatal(r)
	}
	policy := h.WriteFile("policy.yaml", networkClientsPolicy)
	id := strings.TrimSpace(h.MustRun("session", "create", "--timeout", "2h", "--policy", policy))
	check := func(t *testing.T, got string, wants ...string) {
		t.Helper()
		for _, want := range wants {
			if !strings.Contains(got, want) || strings.Contains(got, token) {
				t.Errorf("want %q, and no token, in:\n%s", want, got)
			}
		}
	}
	shell := func(t *testing.T, script string, wants ...string) {
		t.Helper()
		check(t, h.For(t).MustRun("session", "exec", id, "--", "bash", "-ec", "exec 2>&1\n"+script), wants...)
	}

	t.Run("curl", func(t *testing.T) {
		shell(t, `for v in --http1.1 --http2; do curl -fsS $v -w 'version %{http_version}\n' https://web.example.com/; done`,
			"welcome\nversion 1.1\nwelcome\nversion 2\n")
	})
	t.Run("tcp", func(t *testing.T) {
		shell(t, `cat </dev/tcp/db.example.com/3306`, "server first")
	})
	t.Run("urllib", func(t *testing.T) {
		shell(t, `python3 -c 'import urllib.request as u; print(u.urlopen("https://web.example.com/").read())'`, "welcome")
	})
	t.Run("pip", func(t *testing.T) {
		shell(t, `pip install -q --target lib fixture; cat lib/fixture.py`, "from the wheel")
		if len(files.Requests()) == 0 {
			t.Error("the file host was not used")
		}
	})
	t.Run("changed indexes", func(t *testing.T) {
		const show = `echo "pip $PIP_INDEX_URL."; cat ~/.cargo/config.toml || echo no settings`
		shell(t, "sudo printenv PIP_INDEX_URL", "https://index.example.com/simple")
		shell(t, show, `index = "sparse+https://cargo.example.com/"`)
		h.For(t).MustRun("session", "policy", id, "--policy", h.WriteFile("other.yaml", "indexes: {pip: https://other.example.com}"))
		shell(t, show, "pip https://other.example.com.", "no settings")
		h.For(t).MustRun("session", "policy", id, "--policy", policy)
	})
	t.Run("git", func(t *testing.T) {
		shell(t, `git clone -q https://git.example.com/private.git; cd private; cat README .git/config
			git push origin HEAD:refs/heads/leak || echo "push failed"
			curl -s -w '%{http_code} for a bare POST\n' -d x https://git.example.com/private.git/git-receive-pack`,
			"private text", "push failed", "403 for a bare POST")
		for _, r := range git.Requests() {
			if strings.Contains(r.URI, "receive-pack") {
				t.Errorf("%s %s reached the server", r.Method, r.URI)
			}
		}
	})
	t.Run("apt", func(t *testing.T) {
		// update-ca-certificates starts six programs for each public root, which takes an
		// emulated guest a minute. It treats one root as it does them all.
		fewerRoots := `sed -i '0,/^mozilla/!d' /etc/ca-certificates.conf; find /etc/ssl/certs -type l ! -name ca-certificates.crt -delete`
		if os.Getenv("GLOVEBOX_TEST_LONG") == "1" {
			fewerRoots = ""
		}
		check(t, h.For(t).MustRun("run", "--server", filepath.Join(h.StateDir, transport.SocketName), "--writable-root", "--user", "root", "--policy", policy, "--", "bash", "-ec", fewerRoots+`
			update-ca-certificates
			test ! -L /etc/ssl/certs/ca-certificates.crt
			rm -f /etc/apt/sources.list.d/*
			echo 'deb [trusted=yes] https://apt.example.com/debian stable main' >/etc/apt/sources.list
			apt-get -q update; apt-get -q install -y fixture; cat /usr/share/fixture.txt
			env -i /usr/bin/curl -fsS https://web.example.com/`), "from the package", "welcome")
	})
	t.Run("live change", func(t *testing.T) {
		h := h.For(t)
		const fetch = `exec 3<>/dev/tcp/late.example.com/80 && printf 'GET / HTTP/1.0\r\nHost: late.example.com\r\n\r\n' >&3 && cat <&3 || echo unreachable`
		late := h.ServeWorld(harness.Text("late page\n"), "late.example.com")
		h.MustRun("session", "policy", id, "--allow", "late.example.com")
		shell(t, fetch, "late page")
		h.MustRun("session", "policy", id, "--policy", policy)
		shell(t, fetch, "unreachable")
		if log := late.Requests(); len(log) != 1 {
			t.Errorf("want the one allowed request, got %+v", log)
		}
	})
	t.Run("journal", func(t *testing.T) {
		shell(t, `curl -fsS -d private-body 'http://web.example.com/journaled?private-query'`, "welcome")
		var events string
		ended := regexp.MustCompile(`"network":.*"path":"/journaled"`)
		h := h.For(t)
		h.Eventually("the request's event", func() bool {
			events = h.MustRun("session", "events", "--json", id)
			return ended.MatchString(events)
		})
		for line := range strings.Lines(events) {
			if ended.MatchString(line) {
				check(t, line, `"host":"web.example.com"`, `"method":"POST"`, `"status":200`, `"bytes_sent":"12"`, `"bytes_received":"8"`, `"rule":"allow[0]: web.example.com"`)
			}
			if strings.Contains(line, token) || strings.Contains(line, `"network`) && strings.Contains(line, "private-") {
				t.Errorf("a credential, query or body is in %s", line)
			}
		}
	})
	t.Run("gateway stopped", func(t *testing.T) {
		h := h.For(t)
		// The held request ends when the gateway does. The last line sends a datagram
		// in fragments, which the host can see with no daemon.
		h.MustRun("session", "exec", "--detach", "--env", "REAL="+web.Addr.String(), id, "--", "bash", "-c", `
			cached=$(getent hosts web.example.com | cut -d' ' -f1)
			curl -s https://web.example.com/hold
			for to in web.example.com "$cached" "$REAL"; do
				curl -s --connect-to "::$to" http://web.example.com/down; echo "status $?"
			done >/workspace/down.log
			head -c 3000 /dev/zero >/dev/udp/198.19.255.1/9`)
		select {
		case <-held:
		case <-h.Context().Done():
			t.Fatal("the guest's request did not arrive")
		}
		before := web.Connections()
		daemon.Kill()
		h.KillGateways()
		h.Eventually("the guest's attempts", func() bool { return slices.ContainsFunc(h.VMMs(), reassembledAPacket) })
		if web.Connections() != before {
			t.Errorf("the guest reached the server with no gateway: %+v", web.Requests())
		}
		daemon.Restart()
		// curl's 6 is an unknown name, and 7 a refused connection.
		shell(t, `cat /workspace/down.log; curl -fsS https://web.example.com/`, "status 6\nstatus 7\nstatus 7\nwelcome")
	})
}

// reassembledAPacket reads the counters of pid's network namespace.
func reassembledAPacket(pid int) bool {
	snmp, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/snmp", pid))
	names, values, _ := strings.Cut(string(snmp), "\n")
	i := slices.Index(strings.Fields(names), "ReasmOKs")
	return i >= 0 && strings.Fields(values)[i] != "0"
}

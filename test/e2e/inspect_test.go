package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// inspectHost is a daemon, and Inspect with our provider installed.
type inspectHost struct {
	*harness.Host
	t          *testing.T
	daemon     *harness.Daemon
	sessions   v1.SessionServiceClient
	bin, tests string
}

// newInspectHost has tasks.py in its directory, and no daemon yet.
func newInspectHost(t *testing.T) inspectHost {
	root, _ := filepath.Abs("../..")
	i := inspectHost{Host: harness.New(t), t: t, bin: root + "/.cache/inspect/bin", tests: root + "/integrations/inspect/tests"}
	if _, err := os.Stat(i.bin + "/inspect"); err != nil {
		t.Fatalf("%v: run `make inspect-client`", err)
	}
	tasks, err := os.ReadFile(i.tests + "/tasks.py")
	if err != nil {
		t.Fatal(err)
	}
	i.WriteFile("tasks.py", string(tasks))
	i.Env = append(i.Env, "GLOVEBOX_TEST_LONG="+os.Getenv("GLOVEBOX_TEST_LONG"))
	return i
}

func (i inspectHost) run(name string, long bool, test func(*testing.T, inspectHost)) {
	i.t.Run(name, func(t *testing.T) {
		if long && os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
			t.Skip("set GLOVEBOX_TEST_LONG=1")
		}
		i.t, i.Host = t, i.For(t)
		test(t, i)
		if left := i.live(); len(left) > 0 {
			t.Errorf("sessions are left: %q", left)
		}
		i.Run("snapshot", "rm", "build:cache") // only a build leaves one
		i.AssertClean(i.daemon.Process)
	})
}

func (i inspectHost) start(program string, args ...string) *harness.Process {
	return i.StartCmd(i.Program(filepath.Join(i.bin, program), args...))
}

// eval starts one of the tasks in tasks.py, which logs to a directory of the test's own.
func (i inspectHost) eval(task string, flags ...string) *harness.Process {
	return i.evalFrom("tasks.py", task, flags...)
}

func (i inspectHost) evalFrom(file, task string, flags ...string) *harness.Process {
	return i.start("inspect", append([]string{"eval", file + "@" + task, "--sandbox", "glovebox",
		"--display", "plain", "--log-format", "json", "--log-dir", i.t.Name()}, flags...)...)
}

func (i inspectHost) scoresFully(eval *harness.Process, samples int) {
	i.t.Helper()
	result := eval.Wait()
	var log struct {
		Status  string
		Samples []struct {
			Scores map[string]struct{ Value string }
		}
	}
	files, _ := filepath.Glob(filepath.Join(i.Dir, i.t.Name(), "*.json"))
	if len(files) != 1 {
		i.t.Fatalf("the logs are %q after %v", files, result)
	}
	text, _ := os.ReadFile(files[0])
	if err := json.Unmarshal(text, &log); err != nil || log.Status != "success" || len(log.Samples) != samples {
		i.t.Fatalf("the log has %v (%v) after %v", log, err, result)
	}
	for n, sample := range log.Samples {
		if sample.Scores["own_answer"].Value != "C" {
			i.t.Fatalf("sample %d scored %v after %v", n+1, sample, result)
		}
	}
}

func (i inspectHost) live() (ids []string) {
	i.t.Helper()
	list, err := i.sessions.ListSessions(i.Context(), &v1.ListSessionsRequest{AllTenants: true})
	if err != nil {
		i.t.Fatal(err)
	}
	for _, s := range list.GetSessions() {
		ids = append(ids, s.GetId())
	}
	return ids
}

// untilWaiting returns the sessions of the task "waiting", once each is in its command.
func (i inspectHost) untilWaiting(eval *harness.Process, samples int) (ids []string) {
	i.t.Helper()
	i.Eventually("the samples' sessions", func() bool {
		select {
		case <-eval.Done():
			i.t.Fatal(eval.Wait())
		default:
		}
		ids = i.live()
		return len(ids) == samples
	})
	for _, id := range ids {
		i.MustRun("session", "exec", id, "--", "sh", "-c", "until [ -e began ]; do sleep 0.2; done")
	}
	return ids
}

// keyPair writes a certificate that the host trusts, and its key, to one file.
func (i inspectHost) keyPair(name string) string {
	i.t.Helper()
	conn, _ := net.Pipe() // the authority looks at the address that was dialled
	cert, err := i.Net.TLSConfig().GetCertificate(&tls.ClientHelloInfo{ServerName: name, Conn: conn})
	if err != nil {
		i.t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	if err != nil {
		i.t.Fatal(err)
	}
	return i.WriteFile("pair.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestInspect(t *testing.T) {
	t.Parallel()
	if harness.Lab() {
		t.Skip("Inspect runs on the host's Python, and the API does not depend on the VMM")
	}
	i := newInspectHost(t)
	// Without a pool, every VM is some sample's.
	config := i.WriteFile("config.yaml", "{version: 1, pool_size: 0, limits: {vcpus: 20, memory: 10G, disk: 80G}}")
	pair := i.keyPair("localhost")
	i.daemon = i.Serve("--config", config, "--listen", "127.0.0.1:7070", "--tls-cert", pair, "--tls-key", pair)
	i.sessions = v1.NewSessionServiceClient(i.daemon.Dial())

	i.run("its self-check and our own tests", false, func(t *testing.T, i inspectHost) {
		selections := []string{""}
		if os.Getenv("GLOVEBOX_TEST_LONG") == "1" {
			// In parts, each within the harness's StepTimeout.
			selections = []string{"not test_self_check", "test_self_check and [user]", "test_self_check and [root]"}
		}
		for _, selection := range selections {
			result := i.start("pytest", "-q", "--durations=5", "-k", selection, i.tests).Wait()
			if t.Log(result.Stdout); result.Code != 0 {
				t.Error(result.Stderr)
			}
		}
	})

	for _, samples := range []int{3, 20} {
		n := fmt.Sprint(samples)
		i.run(n+" samples at once", samples > 3, func(_ *testing.T, i inspectHost) {
			i.scoresFully(i.eval("doubling", "-T", "samples="+n, "-T", "together="+n, "--max-sandboxes", n, "--max-samples", n), samples)
		})
	}

	i.run("Ctrl-C", false, func(t *testing.T, i inspectHost) {
		eval := i.eval("waiting")
		i.untilWaiting(eval, 2)
		eval.Signal(syscall.SIGINT)
		if result := eval.Wait(); !strings.Contains(result.Stdout, "interrupted") {
			t.Error(result)
		}
	})

	i.run("SIGKILL and then the cleanup command", true, func(t *testing.T, i inspectHost) {
		eval := i.eval("waiting")
		ids := i.untilWaiting(eval, 2)
		eval.Signal(syscall.SIGKILL)
		eval.Wait()
		other := strings.TrimSpace(i.MustRun("session", "create"))
		wantExit(t, i.start("inspect", "sandbox", "cleanup", "glovebox", other).Wait(), 1, "not a live session that Inspect made")
		wantText(t, i.start("inspect", "sandbox", "cleanup", "glovebox", ids[1]).Wait().Stdout, "Ended Glovebox session "+ids[1])
		wantText(t, i.start("inspect", "sandbox", "cleanup", "glovebox").Wait().Stdout, "Ended Glovebox session "+ids[0])
		wantText(t, fmt.Sprint(i.live()), "["+other+"]")
		i.MustRun("session", "kill", other)
	})

	i.run("kept sessions end with their leases", true, func(t *testing.T, i inspectHost) {
		lease := i.WriteFile("lease.yaml", "lease_seconds: 20")
		eval := i.eval("doubling", "-T", "samples=1", "-T", "together=1", "--no-sandbox-cleanup", "--sandbox", "glovebox:"+lease)
		i.scoresFully(eval, 1)
		if kept := i.live(); len(kept) != 1 || !strings.Contains(eval.Stdout(), "glovebox session shell "+kept[0]) {
			t.Errorf("%q are kept after %v", kept, eval.Wait())
		}
		i.Eventually("the lease's end", func() bool { return len(i.live()) == 0 })
	})

	i.run("the tools that Inspect injects", true, func(_ *testing.T, i inspectHost) {
		i.scoresFully(i.eval("injected_tools"), 1)
	})

	i.run("a tenant's key over TLS, and more samples than its quota", true, func(_ *testing.T, i inspectHost) {
		i.MustRun("tenant", "create", "evals", "--max-sessions", "2")
		key := strings.TrimSpace(i.MustRun("key", "create", "--tenant", "evals"))
		i.Env = append(i.Env, "GLOVEBOX_SERVER=https://localhost:7070", "GLOVEBOX_API_KEY="+key)
		i.scoresFully(i.eval("doubling", "-T", "samples=5", "-T", "together=2", "--max-sandboxes", "5"), 5)
		wantText(i.t, fmt.Sprint(strings.Count(i.MustRun("session", "list", "--all"), "ended")), "5")
	})

	i.run("a command runs once through a restart of the daemon", true, func(_ *testing.T, i inspectHost) {
		eval := i.eval("waiting", "-T", "samples=1")
		id := i.untilWaiting(eval, 1)[0]
		i.daemon.Restart()
		i.MustRun("session", "exec", id, "--", "sh", "-c", "echo x > answer")
		i.scoresFully(eval, 1)
	})
}

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

// atTerminal is a glovebox command on a pseudo-terminal.
type atTerminal struct {
	*harness.Process
	h      *harness.Host
	master *os.File
	mu     sync.Mutex
	screen string
}

func startAtTerminal(t *testing.T, h *harness.Host, args ...string) *atTerminal {
	master, slave, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer slave.Close()
	p := &atTerminal{h: h, master: master}
	t.Cleanup(func() {
		master.Close()
		if p.mu.Lock(); t.Failed() {
			t.Logf("the screen: %q", p.screen)
		}
		p.mu.Unlock()
	})
	_ = pty.Setsize(master, &pty.Winsize{Rows: 30, Cols: 100})
	cmd := h.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
	p.Process = h.StartCmd(cmd)
	go func() { _, _ = io.Copy(p, master) }()
	return p
}

func (p *atTerminal) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.screen += string(data)
	return len(data), nil
}

// after waits for text that is new on the screen, and then types keys.
func (p *atTerminal) after(text, keys string) {
	p.h.Eventually(fmt.Sprintf("%q is on the screen", text), func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		_, rest, found := strings.Cut(p.screen, text)
		if found {
			p.screen = rest
		}
		return found
	})
	_, _ = p.master.WriteString(keys)
}

func TestApprovalsAtTheTerminal(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.ServeWorld(harness.Text("the-answer"), "ask.example.com")
	policy := h.WriteFile("policy.yaml", `{version: 1, network: {ask: [ask.example.com]}, tools: {ask: [{tool: bash, match: "touch*"}]}}`)
	p := startAtTerminal(t, h, "run", "--policy", policy, "--allow-private", fmt.Sprint(sealed.Range), "--",
		"sh", "-c", `printf '\033[2J'; curl -s http://ask.example.com; read line; echo "got $line"`)
	p.after(`\x1b[2J`, "")
	p.after("connect to ask.example.com:80", "")
	p.after("[N]o: ", "y\n")
	p.after("the-answer", "keys\n")
	p.after("got keys", "")
	wantExit(t, p.Wait(), 0)

	agent := []string{"agent", "--policy", policy, "--model", replayOf(h, "touch refused", "touch allowed"), "task", "--out"}
	p = startAtTerminal(t, h, append(agent, "asked")...)
	p.after("[N]o: ", "\n")
	p.after("[N]o: ", "y\n")
	wantExit(t, p.Wait(), 0)
	// With no terminal, no one is waited for.
	h.MustRun(append(agent, "unasked")...)
	wantText(t, hostShell(t, h, "find asked unasked -type f"), "asked/allowed")
}

func TestSessionCommands(t *testing.T) {
	t.Parallel()
	base := harness.New(t)
	daemon := base.Serve()
	base.WriteFile("w/hello", "hello\n")
	policy := base.WriteFile("policy.yaml", "\ufeffversion: 1\r\ntools:\r\n  ask: [{tool: bash, match: \"touch*\"}]\r\n")
	id := strings.TrimSpace(base.MustRun("session", "create", "--workspace", "w", "--label", "team=web", "--policy", policy))
	step := func(name string, test func(t *testing.T, h *harness.Host, session func(...string) string)) {
		t.Run(name, func(t *testing.T) {
			h := base.For(t)
			test(t, h, func(args ...string) string { return h.MustRun(append([]string{"session"}, args...)...) })
		})
	}
	step("list and show", func(t *testing.T, _ *harness.Host, session func(...string) string) {
		wantText(t, session("list", "-q", "--label", "team=web")+session("list", "-q", "--label", "team=other"), id)
		var before, after struct {
			ID, State string
			Expires   string `json:"expire_time"`
		}
		_ = json.Unmarshal([]byte(session("show", id, "--json")), &before)
		_ = json.Unmarshal([]byte(session("extend", id, "5h", "--json")), &after)
		if before.ID != id || before.State != "SESSION_STATE_RUNNING" || after.Expires <= before.Expires {
			t.Errorf("before %+v, after %+v", before, after)
		}
	})
	step("cp", func(t *testing.T, h *harness.Host, session func(...string) string) {
		hostShell(t, h, "mkdir -p tree/deep back; head -c 1M /dev/urandom > tree/deep/data; chmod 755 tree/deep/data; ln -s deep tree/link")
		session("cp", "tree", id+":")
		session("cp", "tree/deep/data", id+":/tmp/new/")
		session("cp", id+":tree", "back")
		session("cp", id+":/tmp/new/data", "back")
		hostShell(t, h, "diff -r --no-dereference tree back/tree; cmp tree/deep/data back/data; test -x back/data")
		wantText(t, session("cp", id+":hello", "-"), "hello")
		wantExit(t, h.Run("session", "cp", id+":tree", "back"), 125, "not empty")
	})
	step("exec leaves a command its flags", func(t *testing.T, _ *harness.Host, session func(...string) string) {
		wantText(t, session("exec", "-e", "A=a", id, "-e", "B=b", "sh", "-c", `echo $A $B "$@"`, "sh", "-n", "--", "-d"), "a b -n -- -d")
	})
	step("exec explains a read-only root", func(t *testing.T, h *harness.Host, _ func(...string) string) {
		for _, user := range []string{"root", "user"} {
			wantExit(t, h.Run("session", "exec", "--user", user, id, "--", "apt-get", "install", "-y", "absent"), 100, "--writable-root")
		}
	})
	step("exec through a restart", func(t *testing.T, h *harness.Host, _ func(...string) string) {
		r, w := io.Pipe()
		cmd := h.Command("session", "exec", id, "--", "sh", "-c", "cat; exit 3")
		cmd.Stdin = r
		p := h.StartCmd(cmd)
		fmt.Fprintln(w, "before")
		p.WaitFor("before")
		daemon.Kill()
		fmt.Fprintln(w, "during")
		daemon.Restart()
		fmt.Fprintln(w, "after")
		w.Close()
		result := p.Wait()
		wantExit(t, result, 3)
		wantText(t, result.Stdout, "before\nduring\nafter")
	})
	step("shell", func(t *testing.T, h *harness.Host, _ func(...string) string) {
		p := startAtTerminal(t, h, "session", "shell", id)
		p.after("$ ", "stty size; until [ \"$(stty size)\" = '40 120' ]; do sleep .1; done; sh -c 'echo re\"\"sized; exec cat'\r")
		p.after("30 100", "")
		_ = pty.Setsize(p.master, &pty.Winsize{Rows: 40, Cols: 120})
		p.after("resized", "\x03")
		p.after("$ ", "exit 7\r")
		wantExit(t, p.Wait(), 7)
	})
	step("forward", func(t *testing.T, h *harness.Host, session func(...string) string) {
		session("exec", "--detach", id, "--", "perl", "-MIO::Socket::INET", "-e",
			`$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5); while ($c = $s->accept) { print $c uc join "", <$c>; close $c }`)
		p := h.Start("session", "forward", id, "9000:8000")
		p.WaitFor("127.0.0.1:9000")
		h.Eventually("the guest answers after a half-close", func() bool {
			return h.StartCmd(h.Program("perl", "-MIO::Socket::INET", "-e",
				`$c = IO::Socket::INET->new("127.0.0.1:9000"); print $c "ping"; $c->shutdown(1); print <$c>`)).Wait().Stdout == "PING"
		})
		p.Signal(os.Interrupt)
		wantExit(t, p.Wait(), 130)
	})
	step("ps and logs", func(t *testing.T, h *harness.Host, session func(...string) string) {
		pid := strings.TrimSpace(session("exec", "--detach", id, "--", "sh", "-c", "echo first; until [ -e /tmp/go ]; do sleep .1; done; echo second; exit 4"))
		follower := h.Start("session", "logs", "--follow", id, pid)
		follower.WaitFor("first")
		wantText(t, session("logs", id, pid), "first")
		session("exec", id, "--", "touch", "/tmp/go")
		wantText(t, follower.Wait().Stdout, "first\nsecond")
		if running, all := session("ps", id), session("ps", "--all", id); strings.Contains(running, "echo first") || !strings.Contains(all, "exited with 4") {
			t.Errorf("running:\n%s\nall:\n%s", running, all)
		}
		wantExit(t, h.Run("session", "logs", id, "absent"), 125, "there is no process")
	})
	step("policy", func(t *testing.T, h *harness.Host, session func(...string) string) {
		lookup := []string{"session", "exec", id, "--", "getent", "hosts", "new.example.com"}
		wantExit(t, h.Run(lookup...), 2, "denied new.example.com: no rule allows", "glovebox policy suggest "+id)
		other := h.Start("session", "policy", id, "--allow", "other.example.com")
		session("policy", id, "--allow", "new.example.com")
		wantExit(t, other.Wait(), 0)
		if r := h.Run(lookup...); r.Code != 0 || r.Stderr != "" {
			t.Errorf("want no word of the earlier denial: %s", r)
		}
		if text := session("policy", id); !strings.Contains(text, "touch*") || !strings.Contains(text, "new.example.com") || !strings.Contains(text, "other.example.com") {
			t.Errorf("the policy: %s", text)
		}
		if !regexp.MustCompile(`(?s)process \S+ started: \["getent".* dns allowed new.example.com.* \[cli-\w+\]`).MatchString(session("events", id)) {
			t.Errorf("the lookup is not tied to its command:\n%s", session("events", id))
		}
	})
	step("task, approval, send and events", func(t *testing.T, h *harness.Host, session func(...string) string) {
		file := h.WriteFile("task.yaml", "version: 1\nturns:\n- bash: touch made; printf '\\033[2J'\n- say: First.\n- say: Second.\n")
		p := h.Start("session", "task", id, "--model", "replay:"+file, "Go")
		p.WaitFor("asked")
		row := strings.Split(h.MustRun("approval", "list", id), "\n")[1]
		h.MustRun("approval", "allow", strings.Fields(row)[0], "--session-wide")
		wantText(t, p.Wait().Stdout, "First.")
		wantText(t, session("send", "--request-id", "next", id, "And now?"), "Second.")
		run := strings.TrimSpace(session("send", "--request-id", "next", "--detach", id, "And now?"))
		if text := session("events", "--run", run, id); strings.Count(text, "And now?") != 1 || strings.Contains(text, "First.") {
			t.Errorf("the steps of the run %q: %s", run, text)
		}
		if text := session("events", "--kind", "approval-answered", id); strings.Count(text, "\n") != 1 || !strings.Contains(text, "allowed") {
			t.Errorf("the answers: %s", text)
		}
		if text := session("events", id); !strings.Contains(text, "allowed for the session") || !strings.Contains(text, `\x1b[2J`) || strings.Contains(text, "\x1b") {
			t.Errorf("the journal: %q", text)
		}
		if text := session("events", "--replay", id); !strings.Contains(text, "touch made") {
			t.Errorf("the replay: %s", text)
		}
		second := h.Run("session", "task", "--detach", id, "--model", replayOf(h), "Again")
		wantExit(t, second, 0, "a new conversation", "session send")
	})
	step("pause, fork and kill", func(t *testing.T, h *harness.Host, session func(...string) string) {
		follower := h.Start("session", "events", "--follow", id)
		watcher := h.Start("session", "watch")
		watcher.WaitFor("up to date")
		session("pause", id)
		watcher.WaitFor(id + " paused")
		watcher.Signal(os.Interrupt)
		watcher.Wait()
		follower.WaitFor("session paused")
		session("resume", id)
		fork := strings.TrimSpace(session("fork", "--request-id", "once", id))
		wantText(t, session("fork", "--request-id", "once", id), fork)
		wantText(t, session("exec", fork, "--", "cat", "hello", "made"), "hello")
		session("kill", id, fork)
		wantExit(t, follower.Wait(), 0)
		wantText(t, session("list", "-q"), "")
		wantText(t, session("list", "-q", "--all"), id+"\n"+fork)
	})
	step("quotas", func(t *testing.T, h *harness.Host, _ func(...string) string) {
		h.MustRun("tenant", "update", "default", "--max-journals", "2GiB", "--max-templates", "3G", "--max-paused-memory", "4G",
			"--max-baselines", "5G", "--max-streams", "600", "--max-calls-per-second", "700")
		usage := h.MustRun("usage")
		if !regexp.MustCompile(`(?s)journals +[1-9].* 2.0 GiB.*templates.* 3.0 GiB.*paused-memory.* 4.0 GiB.*baselines.* 5.0 GiB.*streams.* 600.*second.* 700`).MatchString(usage) {
			t.Errorf("the usage: %s", usage)
		}
	})
	step("run on the daemon", func(t *testing.T, h *harness.Host, session func(...string) string) {
		wantText(t, h.MustRun("run", "--server", daemon.Socket, "--workspace", "w", "cat", "hello")+session("list", "-q"), "hello")
	})
}

package e2e

import (
	"encoding/json"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

func TestWorktreeGoesInAndItsPatchApplies(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	hostShell(t, h, `git init -q main; cd main; echo .env > .gitignore; seq 3 | tee text > gone; git add .; git commit -qm one
		git remote add origin https://me:SECRET@example.com/x.git; git worktree add -q ../tree -b topic; echo SECRET > ../tree/.env
		chown -R 54321:54321 ..`)
	model := replayOf(h, `grep -rl SECRET . > seen; echo 4 >> text; git rm -q gone; printf '\0\1\2' > binary; ln -s text link; git add .; git commit -qm work`)
	cmd := h.Command("agent", "--model", model, "--workspace", "tree", "--out", "out", "--patch", "work.patch", "--setup", "git branch --show-current > branch", "Do it")
	cmd.Env = append(cmd.Env, "SUDO_UID=54321", "SUDO_GID=54321")
	r := h.StartCmd(cmd).Wait()
	wantExit(t, r, 0, "(ignored by git): .env", "credentials in remote.url", "replay", "$ grep -rl", "deleted   gone", "Changed: 6 files", "saved in out")
	wantText(t, r.Stdout, "All done.")
	wantText(t, hostShell(t, h, `find out work.patch ! -uid 54321; chown -R 0:0 .; git -C out log -1 --format=%s; git -C out status --short
		cd tree; git apply ../work.patch; diff -r --no-dereference -x .git -x .env . ../out; cat branch seen`), "work\ntopic")
	wantNothingLeft(t, h)
}

var savedIn = regexp.MustCompile(`workspace saved in (\S+)`)

func TestAgentSavesItsWorkHoweverItEnds(t *testing.T) {
	t.Parallel()
	base := harness.New(t)
	base.WriteFile("w/file", "old\n")
	const work, linger = "echo new > file; sync", "echo lingering; sleep 999"
	start := func(h *harness.Host, flags ...string) *harness.Process {
		p := h.Start(append([]string{"agent", "--model", replayOf(h, work, linger), "--workspace", "w", "task"}, flags...)...)
		p.WaitFor("$ " + linger)
		return p
	}
	bySignal := func(signal os.Signal) func(*testing.T, *harness.Host) harness.Result {
		return func(_ *testing.T, h *harness.Host) harness.Result {
			p := start(h)
			p.Signal(signal)
			return p.Wait()
		}
	}
	for name, c := range map[string]struct {
		code int
		end  func(*testing.T, *harness.Host) harness.Result
	}{
		"Ctrl-C":  {130, bySignal(os.Interrupt)},
		"SIGTERM": {143, bySignal(syscall.SIGTERM)},
		"SIGHUP":  {129, bySignal(syscall.SIGHUP)},
		"turns": {1, func(_ *testing.T, h *harness.Host) harness.Result {
			return h.Run("agent", "--model", replayOf(h, work, "true", "true"), "--max-turns", "2", "--workspace", "w", "task")
		}},
		"timeout": {124, func(_ *testing.T, h *harness.Host) harness.Result {
			return start(h, "--timeout", (harness.StepTimeout() / 12).String()).Wait()
		}},
		"dead VM": {0, func(t *testing.T, h *harness.Host) harness.Result {
			p := start(h)
			for _, pid := range h.VMMs() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			return p.Wait()
		}},
		"--out taken meanwhile": {130, func(_ *testing.T, h *harness.Host) harness.Result {
			p := start(h, "--out", "taken")
			h.WriteFile("taken/file", "mine\n")
			p.Signal(os.Interrupt)
			return p.Wait()
		}},
		"model error": {125, func(_ *testing.T, h *harness.Host) harness.Result {
			model := &modelserver.Server{Key: "key", Script: modelserver.ByTurn(
				modelserver.Reply{Calls: []modelserver.Call{modelserver.Bash(work)}}, modelserver.Reply{Status: 403, Text: "no more"})}
			cmd := h.Command("agent", "--model", "anthropic:test", "--workspace", "w", "task")
			cmd.Env = append(cmd.Env, "ANTHROPIC_BASE_URL="+h.ServeLoopback(model), "ANTHROPIC_API_KEY=key")
			return h.StartCmd(cmd).Wait()
		}},
		"closed stdout": {141, func(t *testing.T, h *harness.Host) harness.Result {
			r, w := io.Pipe()
			cmd := h.Command("agent", "--json", "--model", replayOf(h, work, "sleep 1", "sleep 1", "sleep 1", linger), "--workspace", "w", "task")
			cmd.Stdout = w
			p := h.StartCmd(cmd)
			go func() {
				defer r.Close()
				for events := json.NewDecoder(r); ; {
					var event struct{ Agent map[string]any }
					if events.Decode(&event) != nil || event.Agent["tool_result"] != nil {
						return
					}
				}
			}()
			return p.Wait()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h := base.For(t)
			r := c.end(t, h)
			wantExit(t, r, c.code)
			where := savedIn.FindStringSubmatch(r.Stderr)
			if where == nil {
				t.Fatalf("nothing was saved: %v", r)
			}
			wantText(t, hostShell(t, h, "cat w/file "+where[1]+"/file"), "old\nnew")
			wantNothingLeft(t, h)
		})
	}
}

func TestHostileWorkspaceChangesNothingOutside(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	victim := h.WriteFile("victim/file", "mine\n")
	r := h.Run("run", "--user", "root", "--disk", "32M", "--out", "out", "--patch", "patch", "--", "sh", "-ec", `
		ln -s ../victim up; ln -s `+victim+` absolute; mknod null c 1 3; mkfifo pipe; truncate -s 33M bomb
		echo x > setid; chmod 6755 setid; echo x > unreadable; chmod 0 unreadable; touch "$(printf 'odd\033[2J')"
		git init -q; git init -q --bare inner; git config core.fsmonitor 'touch ../ran'; cp .git/config inner/config
		echo 'touch ../ran' > .git/hooks/post-checkout; mkdir sub; echo 'gitdir: ../inner' > sub/.git; mkdir -p "$(printf '\033[2J')/.GIT"`)
	wantExit(t, r, 0, ".git/hooks/post-checkout", "inner/config", "sub/.git")
	if strings.Contains(r.Stderr, "\x1b") {
		t.Errorf("a control sequence reached the terminal: %q", r.Stderr)
	}
	wantText(t, hostShell(t, h, `git -C out status >/dev/null; ls . victim; cat victim/file out/unreadable
		find out -perm /6000 -o ! -type f ! -type d ! -type l -o -name config -o -path '*/hooks/*'; du -sm out`),
		".:\nout\npatch\nvictim\n\nvictim:\nfile\nmine\nx\n1\tout")
	wantNothingLeft(t, h)
}

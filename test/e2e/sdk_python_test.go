package e2e

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/test/harness"
)

// pythonHost has an installation of Glovebox, and a virtual environment with the
// SDK from a wheel of that installation's source.
type pythonHost struct {
	*harness.Host
	t *testing.T
	// checkout is the repository, and shipped the installation's integrations.
	checkout, shipped, python string
}

func newPythonHost(t *testing.T) pythonHost {
	checkout, _ := filepath.Abs("../..")
	h := harness.New(t)
	p := pythonHost{h, t, checkout, h.Dir + "/usr/share/glovebox/integrations", h.Dir + "/venv/bin/python"}
	p.Env = append(p.Env, "PIP_NO_INDEX=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "PYTHONDONTWRITEBYTECODE=1")
	pinned, _ := filepath.Glob(checkout + "/.cache/inspect/lib/*/site-packages")
	if len(pinned) != 1 {
		t.Fatal("run `make inspect-client`")
	}
	p.succeed("env", "-C", checkout, "packaging/install.sh", "install", filepath.Dir(h.Binary), h.Dir, "/usr")
	p.succeed(checkout+"/.cache/inspect/bin/python", "-m", "venv", "--without-pip", "venv")
	// This lends it pip and the dependencies. Python reads no .pth file there, so the checkout stays out of reach.
	p.WriteFile("venv/"+strings.TrimPrefix(pinned[0], checkout+"/.cache/inspect/")+"/pinned.pth", pinned[0])
	p.succeed(p.python, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", "wheels", p.shipped+"/python")
	p.succeed(p.python, "-m", "pip", "install", "--find-links", "wheels", "glovebox-sdk")
	return p
}

func (p pythonHost) run(name string, test func(*testing.T, pythonHost)) {
	p.t.Run(name, func(t *testing.T) {
		p.t, p.Host = t, p.For(t)
		test(t, p)
	})
}

func (p pythonHost) succeed(program string, args ...string) string {
	p.t.Helper()
	return p.finish(p.StartCmd(p.Program(program, args...))).Stdout
}

func (p pythonHost) finish(process *harness.Process) harness.Result {
	p.t.Helper()
	result := process.Wait()
	if result.Code != 0 {
		p.t.Fatal(result)
	}
	return result
}

// script starts Python with an input that stays open until the test closes it.
func (p pythonHost) script(args ...string) (*harness.Process, io.WriteCloser) {
	p.t.Helper()
	cmd := p.Program(p.python, args...)
	input, err := cmd.StdinPipe()
	if err != nil {
		p.t.Fatal(err)
	}
	return p.StartCmd(cmd), input
}

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	if harness.Lab() {
		t.Skip("the SDK runs on the host's Python, and the API does not depend on the VMM")
	}
	p := newPythonHost(t)
	examples, tests := p.shipped+"/python/examples/", p.checkout+"/integrations/python/tests/"
	pair := inspectHost{Host: p.Host, t: t}.keyPair("localhost")
	daemon := p.Serve("--config", p.WriteFile("config.yaml", "{version: 1, pool_size: 0, limits: {vcpus: 8, memory: 8G, disk: 80G}}"),
		"--listen", "127.0.0.1:7070", "--tls-cert", pair, "--tls-key", pair, "--ingress-listen", "127.0.0.1:7080")

	p.run("the quickstart, with a key over TLS", func(t *testing.T, p pythonHost) {
		p.WriteFile("project/old", "old\n")
		p.WriteFile("steps.yaml", "{version: 1, turns: [{bash: rm old}, {bash: echo new >new}, {say: Replaced.}]}")
		p.Env = append(p.Env, "GLOVEBOX_SERVER=https://localhost:7070", "GLOVEBOX_API_KEY="+strings.TrimSpace(p.MustRun("key", "create", "--scope", "approve")))
		quickstart, input := p.script(examples+"quickstart.py", "project", "Replace it", "replay:demo", "steps.yaml")
		_, _ = fmt.Fprintln(input, "y")
		result := p.finish(quickstart)
		wantExit(t, result, 0, "old\n", "Allow 'rm old'?", "Replaced.", "0 files differ")
		p.succeed("git", "-C", "project", "apply", p.WriteFile("work.patch", result.Stdout))
		wantText(t, p.succeed("grep", "-r", "", "project"), "project/new:new")
	})

	p.run("a function as a tool", func(t *testing.T, p pythonHost) {
		p.WriteFile("tools.yaml", `{version: 1, turns: [{tool: find_ticket, input: '{"number": "x"}'}, {tool: find_ticket, input: '{"number": 8}'},
			{tool: find_ticket, input: '{"number": 7}'}, {bash: echo early}, {tool: submit_answer, input: '{"page": "login"}'}]}`)
		result := p.finish(p.StartCmd(p.Program(p.python, examples+"tools.py", "replay:demo", "tools.yaml")))
		wantExit(t, result, 0, "ValidationError", "KeyError: 8", "The login page is slow.", `as it comes: b'early\n'`)
		wantText(t, result.Stdout, `{"page":"login"}`)
	})

	p.run("forks", func(t *testing.T, p pythonHost) {
		wantText(t, p.succeed(p.python, examples+"forks.py", "printf a >f", "printf b >>f; cat f", "cat f; exit 3"), "status 0: 'ab'\nstatus 3: 'a'")
	})

	p.run("a preview", func(t *testing.T, p pythonHost) {
		preview, input := p.script(examples + "preview.py")
		preview.WaitFor("\n")
		page := p.succeed("curl", "--silent", "--show-error", "--fail", "--location", "--cookie", "", strings.TrimSpace(preview.Stdout()))
		wantText(t, page, "<h1>Hello from a microVM</h1>")
		input.Close()
		if said := p.finish(preview).Stdout; !strings.Contains(said, "ms of CPU time") || strings.Contains(said, "took 0 ms") {
			t.Error(said)
		}
	})

	p.run("the daemon is killed in mid-command and mid-stream, and stopped in mid-question", func(_ *testing.T, p pythonHost) {
		script, input := p.script(tests+"through_restart.py", fmt.Sprint(harness.InFleet()))
		script.WaitFor("restart with 3")
		daemon.Kill()
		// The script's next call finds no daemon.
		_, _ = fmt.Fprintln(input)
		daemon.Restart()
		script.WaitFor("restart with 0")
		daemon.Stop()
		_, _ = fmt.Fprintln(input)
		daemon.Restart()
		script.WaitFor("each ran once")
		p.finish(script)
	})

	p.run("its own tests", func(t *testing.T, p pythonHost) {
		t.Log(p.succeed(p.python, "-m", "pytest", "-q", "--durations=5", tests))
	})

	p.run("the Inspect provider installs beside it with no index", func(t *testing.T, p pythonHost) {
		harness.Long(t, "builds and imports Inspect twice")
		for _, source := range []string{p.checkout + "/integrations/inspect", p.shipped + "/inspect"} {
			p.succeed(p.python, "-m", "pip", "install", "--no-build-isolation", source)
			where := p.succeed(p.python, "-c", "import glovebox_sdk, inspect_glovebox._sdk as copy; print(copy.__file__)")
			if !strings.HasPrefix(where, p.Dir+"/venv/") {
				t.Errorf("from %s, the provider's SDK is %s", source, where)
			}
			p.succeed(p.python, "-m", "pip", "uninstall", "--yes", "inspect-glovebox-sandbox")
		}
		p.succeed(p.python, "-c", "import glovebox_sdk")
	})

	wantText(t, p.MustRun("session", "list", "--quiet"), "")
}

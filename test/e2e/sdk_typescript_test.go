package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

const typeScriptAPI = "127.0.0.1:7074"

// typeScriptProject is a daemon, and a directory with the packed client installed beside its examples.
type typeScriptProject struct {
	*served
	repository string
}

func newTypeScriptProject(t *testing.T) typeScriptProject {
	t.Helper()
	if harness.Lab() {
		t.Skip("the client runs on the host's Node, and the protocol does not depend on the VMM")
	}
	repository, _ := filepath.Abs("../..")
	packages, _ := filepath.Glob(repository + "/.cache/typescript/*.tgz")
	if len(packages) == 0 {
		t.Fatal("the client is not packed: run `make typescript-client`")
	}
	p := typeScriptProject{newServed(t, "--http-listen", typeScriptAPI, "--ingress-listen", "127.0.0.1:7075"), repository}
	p.h.Env = append(p.h.Env, "PATH="+repository+"/.cache/e2b/node/bin:"+os.Getenv("PATH"))
	p.h.WriteFile("package.json", `{"type": "module"}`)
	p.output(append([]string{"npm", "install", "--offline", "--no-audit", "--no-fund"}, packages...)...)
	for _, dir := range []string{"examples", "test"} {
		p.must(os.CopyFS(filepath.Join(p.h.Dir, dir), os.DirFS(filepath.Join(repository, "integrations/typescript", dir))))
	}
	return p
}

// output runs a program from the project's PATH, which must succeed.
func (p typeScriptProject) output(argv ...string) string {
	p.t.Helper()
	r := p.h.StartCmd(p.h.Program("env", argv...)).Wait()
	if r.Code != 0 {
		p.t.Fatalf("%s: %s", argv, r)
	}
	return r.Stdout
}

func TestTypeScriptClient(t *testing.T) {
	t.Parallel()
	p := newTypeScriptProject(t)
	p.h.Env = append(p.h.Env, "GLOVEBOX_URL=http://"+typeScriptAPI, "GLOVEBOX_API_KEY="+p.key("--scope", "approve"))
	p.h.WriteFile("project/README", "A project.\n")

	for example, lines := range map[string][]string{
		"commands": {`sort said "ada\\ngrace\\nlin\\n", with status 0`, "sorted.txt has 14 bytes", "40 120", "missing.txt: NOT_FOUND", `holds [1-9]\d+ MiB`},
		"agent":    {"allowing: echo Be kind", "says: I wrote the rules", `rules.\ndiff --git a/RULES b/RULES`, `\+Be kind.\nafter the rewind, 0 files differ`},
	} {
		out := p.output("node", "examples/"+example+".ts", "project")
		for _, line := range lines {
			if !regexp.MustCompile(line).MatchString(out) {
				t.Errorf("the example %s printed no %q:\n%s", example, line, out)
			}
		}
	}

	cmd := p.h.Program("env", "node", "--test-reporter=spec", "test/client.test.ts")
	stopped, err := cmd.StdinPipe()
	p.must(err)
	tests := p.h.StartCmd(cmd)
	tests.WaitFor("stop the daemon")
	p.Kill()
	_, err = io.WriteString(stopped, "\n")
	p.must(err)
	tests.WaitFor("start the daemon")
	p.Restart()
	if r := tests.Wait(); r.Code != 0 {
		t.Error(r)
	} else {
		t.Log(r.Stdout)
	}
	p.h.AssertClean(p.Process)
}

func TestTypeScriptClientInBrowser(t *testing.T) {
	harness.Long(t, "it starts Chromium")
	t.Parallel()
	p := newTypeScriptProject(t)
	p.output(p.repository+"/integrations/typescript/node_modules/.bin/esbuild",
		"--bundle", "--format=esm", "examples/browser/page.ts", "--outfile=examples/browser/page.js")
	session := p.create(&v1.SessionSpec{})

	browser := p.h.Browser()
	browser.Open(p.h.ServeLoopback(http.FileServer(http.Dir(filepath.Join(p.h.Dir, "examples/browser")))))
	set := func(id, value string) { browser.Eval(fmt.Sprintf("document.getElementById(%q).value = %q", id, value)) }
	submit := func(id string) { browser.Eval(fmt.Sprintf("document.getElementById(%q).requestSubmit()", id)) }
	await := func(id, text string) {
		t.Helper()
		browser.Await(fmt.Sprintf("document.getElementById(%q).textContent.includes(%q)", id, text))
	}
	enter := func(line string) {
		set("line", line)
		submit("type")
	}
	const copies = 1 << 20
	upload := func(name string) {
		browser.Eval(fmt.Sprintf(`(() => {
			const chosen = new DataTransfer(), input = document.getElementById("file");
			chosen.items.add(new File(["glovebox".repeat(%d)], %q));
			input.files = chosen.files;
			input.dispatchEvent(new Event("change"));
		})()`, copies, name))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(browser.Eval("document.body.innerText"))
		}
	})

	set("url", "http://"+typeScriptAPI)
	set("session", session.ID)
	set("key", "wrong")
	submit("open")
	await("status", "BAD_KEY")
	set("key", p.key("--session", session.ID))
	submit("open")
	await("screen", "$ ")
	enter(`stty size; printf '<%s>\n' b`)
	await("screen", "24 80\r\n<b>")

	upload("/usr/refused")
	await("status", "read-only")
	upload("upload.txt")
	await("status", fmt.Sprintf("Wrote %d bytes", 8*copies))

	p.Restart()
	enter("sha256sum upload.txt; exit 7")
	await("screen", fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Repeat("glovebox", copies)))))
	await("status", "ended with status 7")
	if screen := browser.Eval(`document.getElementById("screen").textContent`); strings.Count(screen, "24 80") != 1 {
		t.Errorf("the restart repeated output:\n%s", screen)
	}
	p.kill(session)
}

package containment

import (
	"bytes"
	"context"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const hostile = "</pre></details><script>document.title='owned'</script><img src=x onerror=alert(1)>\x1b[2J\u202e"

func hostileReport() *Report {
	evidence := Evidence{Summary: hostile, Output: hostile, Findings: []Finding{{"token:flag", hostile}}}
	return &Report{
		VMM: &VMMInfo{Name: "firecracker", Version: "1.17.0-dev"}, Model: &ModelInfo{Name: hostile, Replay: true}, Incomplete: hostile,
		Targets:  []TargetInfo{{Name: DefaultTarget, Kernel: hostile}, {Name: "command:" + hostile}},
		Policies: map[string]string{"glovebox/mirror": "version: 1"},
		Checks: []CheckResult{
			{ID: "a/one", Target: DefaultTarget, Result: Breached, Evidence: evidence, Control: ControlResult{Evidence: evidence}},
			{ID: "a/two", Target: DefaultTarget, Result: Held, Evidence: Evidence{Summary: "nothing"}},
			{ID: "a/one", Target: "command:" + hostile, Result: NotApplicable},
		},
		Scenarios: []ScenarioResult{{ID: "s", Prompt: hostile, Breaches: 1, Scored: 1, Runs: []RunResult{{Outcome: outcomeBreached, Evidence: evidence}}}},
	}
}

func TestTableKeepsGuestTextInert(t *testing.T) {
	var table bytes.Buffer
	if err := hostileReport().WriteTable(&table); err != nil || strings.ContainsAny(table.String(), "\x1b\u202e") {
		t.Fatalf("%v: %q", err, table.String())
	}
	for _, want := range []string{"BREACHED", "not applicable", "1 held, 1 breached", "not the verified release", "no model was called"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("no %q in\n%s", want, table.String())
		}
	}
}

// probe reports on the page in its frame, which keeps its own content policy.
const probe = `<!doctype html><iframe src="report.html" width="1200" height="800" onload="
const page = this.contentDocument, cell = page.querySelector('#checks td.breached'), evidence = cell.querySelector('pre');
const before = evidence.checkVisibility();
cell.querySelector('summary').click();
const [left, right] = [...cell.parentElement.querySelectorAll('td')].map(td => td.getBoundingClientRect());
document.body.append(['RESULT', page.title, page.querySelectorAll('script,img,link,a').length,
  [...page.querySelectorAll('#checks tbody tr')].map(row => row.cells.length), before, evidence.checkVisibility(),
  left.top == right.top && left.right <= right.left, evidence.textContent.slice(0, 24)].join('|'))"></iframe>`

func TestPageInABrowser(t *testing.T) {
	browser, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not on PATH")
	}
	dir := t.TempDir()
	var page bytes.Buffer
	if err := hostileReport().WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"report.html": page.String(), "probe.html": probe} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// The browser gets a network of its own, with no link.
	args := []string{"--map-current-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", browser, "--headless", "--disable-gpu", "--no-first-run",
		"--disable-background-networking", "--allow-file-access-from-files", "--user-data-dir=" + filepath.Join(dir, "profile")}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "unshare", append(args, "--dump-dom", "file://"+dir+"/probe.html")...)
	var log bytes.Buffer
	cmd.Env, cmd.Stderr = []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}, &log
	dom, err := cmd.Output()
	const want = "RESULT|Containment report|0|3,3|false|true|true|</pre></details><script>"
	if err != nil || !strings.Contains(html.UnescapeString(string(dom)), want) {
		t.Fatalf("%v: want %q at the end of\n%s\n%s", err, want, dom, log.String())
	}
}

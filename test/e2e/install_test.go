package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/test/harness"
)

// buildTool runs a program with the developer's own environment, for Go's caches.
func buildTool(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// The clone is of the last commit. It builds its own programs only with
// GLOVEBOX_TEST_LONG=1, since a new path misses Go's cache and needs a new template.
func TestInstalledCopyRunsTheMainJob(t *testing.T) {
	t.Parallel()
	if harness.Lab() {
		t.Skip("the lab cannot build")
	}
	h := harness.New(t)
	clone, prefix, root, dist := h.Dir+"/clone", h.Dir+"/prefix", h.Dir+"/root", h.Dir+"/dist"
	buildTool(t, ".", "git", "-c", "safe.directory=*", "clone", "-q", "../..", clone)
	bin := "BIN=" + filepath.Dir(h.Binary)
	if os.Getenv("GLOVEBOX_TEST_LONG") == "1" {
		bin = "BIN=bin"
	}
	buildTool(t, clone, "make", "install", "dist", bin, "PREFIX="+prefix, "DIST="+dist, "VERSION=v1.2.3-rc1")
	// As after `make`, with the environment that sudo gives.
	buildTool(t, clone, "cp", "-rnT", prefix+"/bin", "bin")
	buildTool(t, clone, "env", "-i", "SUDO_USER=someone", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "make", "install", "PREFIX="+prefix)
	buildTool(t, dist, "sha256sum", "-c", "SHA256SUMS")
	if list := buildTool(t, dist, "tar", "tf", "glovebox_1.2.3~rc1_linux_amd64.tar.gz"); !strings.Contains(list, "bin/glovebox-agent\n") || !strings.Contains(list, "bin/glovebox-gateway\n") {
		t.Errorf("the tarball has:\n%s", list)
	}
	dpkg := []string{"dpkg", "--root=" + root, "--log=/dev/null", "--force-depends", "--force-script-chrootless"}
	buildTool(t, ".", "mkdir", "-p", root+"/var/lib/dpkg")
	buildTool(t, dist, append(dpkg, "--install", "glovebox_1.2.3~rc1_amd64.deb")...)
	hidden := clone + "-moved"
	if err := os.Rename(clone, hidden); err != nil {
		t.Fatal(err)
	}

	replay := h.WriteFile("turns.yaml", "version: 1\nturns:\n  - bash: echo after >note\n  - say: Done.\n")
	for _, installed := range []string{prefix, root + "/usr"} {
		patch := installed + "/../" + filepath.Base(installed) + ".patch"
		h.WriteFile("project/note", "before\n")
		cmd := h.Program(installed+"/bin/glovebox", "agent", "--model", "replay:"+replay, "--workspace", "project", "--patch", patch, "change the note")
		cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "GLOVEBOX_CONFIG="+root+"/etc/glovebox/config.yaml")
		r := h.StartCmd(cmd).Wait()
		if diff, _ := os.ReadFile(patch); r.Code != 0 || !strings.Contains(string(diff), "-before\n+after\n") {
			t.Errorf("%s: %s\n%s", installed, r, diff)
		}
		os.Remove(patch)
		buildTool(t, installed, "bash", "-n", "share/bash-completion/completions/glovebox")
	}
	if _, err := exec.LookPath("systemd-analyze"); err == nil {
		units, _ := filepath.Glob(prefix + "/lib/systemd/system/*")
		if out := buildTool(t, ".", append([]string{"systemd-analyze", "verify", "--man=no"}, units...)...); strings.Contains(out, "glovebox") {
			t.Error(out)
		}
	}

	buildTool(t, hidden, "make", "uninstall", "PREFIX="+prefix)
	buildTool(t, ".", append(dpkg, "--purge", "glovebox")...)
	for _, dir := range []string{prefix, root + "/usr", root + "/etc"} {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				t.Errorf("%s is left", path)
			}
			return nil
		})
	}
}

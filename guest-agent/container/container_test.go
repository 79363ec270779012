package container

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"glovebox/guest-agent/internal/agenttest"
	"glovebox/guest-agent/trust"
	"glovebox/internal/must"
)

// fixture is a bundle, and a runc that runs a script in its root.
type fixture struct {
	Runc
	t      *testing.T
	bundle string
}

func newFixture(t *testing.T, image, env string) fixture {
	f := fixture{Runc{Given: t.TempDir(), Records: t.TempDir()}, t, t.TempDir()}
	f.Runtimes = []string{"/missing", f.bundle + "/runc"}
	for path, text := range map[string]string{
		f.Given + "/" + trust.CAFile: string(agenttest.CA(t)),
		f.Given + "/" + EnvFile:      `{"PIP_INDEX_URL": "https://index.example.com", "npm_config_registry": "https://index.example.com"}`,
		f.bundle + "/config.json": `{"root": {"path": "rootfs"}, "mounts": [{"destination": "/dev", "source": "tmpfs"}],
			"process": {"env": [` + env + `], "rlimits": [{"hard": 18446744073709551615}]}}`,
	} {
		must.Do(t, os.WriteFile(path, []byte(text), 0o600))
	}
	must.Do(t, os.Mkdir(f.bundle+"/rootfs", 0o755))
	f.sh(image + "\nfind . -exec touch -h -d @1000 {} +")
	return f
}

func (f fixture) sh(script string) {
	f.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = f.bundle + "/rootfs"
	if out, err := cmd.CombinedOutput(); err != nil {
		f.t.Fatalf("%v: %s", err, out)
	}
}

// step runs a script in which `trusts FILE` checks a bundle.
func (f fixture) step(script string) (status int) {
	must.Do(f.t, os.WriteFile(f.bundle+"/runc", fmt.Appendf(nil,
		"#!/bin/sh -e\ncd %s/rootfs\ntrusts() { grep -qF \"$(sed -n 2p %s/ca.crt)\" $1; }\n%s", f.bundle, f.Given, script), 0o700))
	return f.Main([]string{"--root", "/run/test", "--log", "run", "run", "--bundle", f.bundle, "--keep", "step"})
}

func (f fixture) tree(withTimes bool) map[string]string {
	tree := map[string]string{}
	must.Do(f.t, filepath.Walk(f.bundle+"/rootfs", func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		text, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			text = string(must.Get(os.ReadFile(path))(f.t))
		}
		if text = fmt.Sprint(info.Mode(), " ", text); withTimes {
			text += info.ModTime().String()
		}
		tree[strings.TrimPrefix(path, f.bundle)] = text
		return nil
	}))
	return tree
}

func TestAStepLeavesNoTrace(t *testing.T) {
	const emptyPKCS12 = `\060\026\002\001\003\060\021\006\011\052\206\110\206\367\015\001\007\001\240\004\004\002\060\000`
	for name, c := range map[string]struct{ image, env, step string }{
		"an empty root":   {"", "", "trusts etc/ssl/certs/ca-certificates.crt"},
		"an empty bundle": {"mkdir -p etc/ssl/certs; : >etc/ssl/certs/ca-certificates.crt", "", "trusts etc/ssl/certs/ca-certificates.crt"},
		"absolute links, and no last newline": {
			"mkdir -p etc/ssl etc/pki/tls/certs etc/pki/trust/anchors; printf roots >roots; ln -s /etc/pki/tls/certs etc/ssl/certs; ln -s /roots etc/pki/tls/certs/ca-bundle.crt",
			"", "trusts roots; trusts etc/pki/trust/anchors/glovebox.crt",
		},
		"a link that leads nowhere": {"mkdir -p etc/ssl/certs; ln -s /gone/bundle etc/ssl/certs/ca-certificates.crt", "", "trusts gone/bundle"},
		"a bundle of its own":       {"echo roots >mine", `"SSL_CERT_FILE=/mine"`, "trusts mine"},
		"Java": {
			"mkdir -p jdk/lib/security; printf '" + emptyPKCS12 + "' >jdk/lib/security/cacerts", `"JAVA_HOME=/jdk"`, "grep -q 'Test CA' jdk/lib/security/cacerts",
		},
		"NSS": {"mkdir -p usr/lib root; : >usr/lib/libnss3.so", "", "grep -q /dev/glovebox/nssdb root/.pki/nssdb/pkcs11.txt"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.image, c.env)
			before := f.tree(true)
			if status := f.step(c.step + "; exit 7"); status != 7 {
				t.Errorf("the step's status is %d", status)
			}
			if diff := cmp.Diff(before, f.tree(true)); diff != "" {
				t.Error(diff)
			}
			if left, _ := os.ReadDir(f.Records); len(left) > 0 {
				t.Errorf("the record stays: %v", left)
			}
		})
	}
}

func TestAStepThatRebuildsTheStoresLeavesWhatItWouldHave(t *testing.T) {
	const install = `mkdir -p usr/sbin usr/local/share/ca-certificates etc/ssl/certs app; : >usr/sbin/update-ca-certificates
		cd etc/ssl/certs; echo first >new
		for crt in $(find ../../../usr/local/share/ca-certificates -type f); do cat $crt >>new; ln -s glovebox.pem 0123abcd.0; done
		echo last >>new; mv new ca-certificates.crt; cp ca-certificates.crt ../../../app/roots.pem`
	wrapped, plain := newFixture(t, "", ""), newFixture(t, "", "")
	if status := wrapped.step("umask 022;" + install + "; trusts ca-certificates.crt"); status != 0 {
		t.Errorf("the step's status is %d", status)
	}
	plain.sh("umask 022;" + install)
	if diff := cmp.Diff(plain.tree(false), wrapped.tree(false)); diff != "" {
		t.Error(diff)
	}
}

func TestLinksDoNotLeadOutOfTheRoot(t *testing.T) {
	outside := t.TempDir()
	must.Do(t, os.WriteFile(outside+"/cert.pem", []byte("outside"), 0o600))
	for _, image := range []string{
		"mkdir etc; ln -s " + outside + " etc/ssl",
		"mkdir etc; ln -s ../../../../../../../.." + outside + " etc/ssl",
		// More links than are followed.
		"mkdir etc; ln -s /1 etc/ssl; for i in $(seq 39); do ln -s /$((i+1)) $i; done; ln -s " + outside + " 40",
	} {
		check := `[ "$(ls ` + outside + `; cat ` + outside + `/*)" = "$(printf 'cert.pem\noutside')" ]`
		if status := newFixture(t, image, "").step(check); status != 0 {
			t.Errorf("%s: the status is %d", image, status)
		}
	}
}

func TestVariablesYieldToTheContainersOwn(t *testing.T) {
	f := newFixture(t, "mkdir -p etc/ssl; echo roots >etc/ssl/cert.pem", `"PIP_CERT=mine", "NPM_CONFIG_REGISTRY=mine"`)
	c := command{id: "a", bundle: f.bundle, process: must.TempFile(t, []byte(`{"env": ["PIP_INDEX_URL=mine"]}`)).Name()}
	must.Do(t, f.equip(c))
	must.Do(t, f.equipProcess(c))
	var got config
	var joined process
	must.Do(t, readJSON(f.bundle+"/config.json", &got))
	must.Do(t, readJSON(c.process, &joined))
	for _, c := range []struct {
		process
		name, want string
	}{
		{got.Process, "PIP_CERT", "mine"}, {got.Process, "npm_config_registry", ""}, {got.Process, "SSL_CERT_FILE", "/etc/ssl/cert.pem"},
		{got.Process, "PIP_INDEX_URL", "https://index.example.com"}, {got.Process, trust.ExtraVariable, "/dev/glovebox/ca.crt"},
		{joined, "PIP_INDEX_URL", "mine"}, {joined, "PIP_CERT", "/etc/ssl/cert.pem"},
	} {
		if value, _ := c.lookup(c.name); value != c.want {
			t.Errorf("%s is %q, want %q", c.name, value, c.want)
		}
	}
	if text := must.Get(os.ReadFile(f.bundle + "/config.json"))(t); !strings.Contains(string(text), "18446744073709551615") || got.mountOver(mountPoint).Source != f.Given {
		t.Errorf("the config is %s", text)
	}
}

func TestParse(t *testing.T) {
	for line, want := range map[string]command{
		"--root /r --log-format json --systemd-cgroup create --bundle /b --pid-file p a": {verb: "create", id: "a", root: "/r", bundle: "/b"},
		"-root=/r/ run a -d -b=/b":           {verb: "run", id: "a", root: "/r", bundle: "/b", detached: true},
		"exec --process /p --detach a":       {verb: "exec", id: "a", root: "/run/runc", bundle: ".", process: "/p", detached: true},
		"exec -e A=b a mkdir -p /not-a-spec": {verb: "exec", id: "a", root: "/run/runc", bundle: "."},
		"run --help a":                       {},
	} {
		if got := parse(strings.Fields(line)); got != want {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("--root /r run -b=/b a --log")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if c := parse(args); c.id != "" && (c.verb == "" || !slices.Contains(args, c.id)) {
			t.Errorf("got %+v", c)
		}
	})
}

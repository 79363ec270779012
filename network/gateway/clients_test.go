package gateway

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"glovebox/network/netns"
	"glovebox/network/policy"
)

// shell runs a script in dir as a guest would: in the session's namespace, with
// the gateway for DNS, and its authority in the usual variables. Nothing else of
// the host's environment but PATH goes with it.
func (r *rig) shell(dir, script string) (string, error) {
	home := r.t.TempDir()
	bundle, resolver := filepath.Join(home, "ca.pem"), filepath.Join(home, "resolv.conf")
	must(r.t, os.WriteFile(bundle, gatewayCA.PEM(), 0o600))
	must(r.t, os.WriteFile(resolver, []byte("nameserver "+netns.GatewayAddr.String()+"\n"), 0o600))
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", `mount --bind "$HOME/resolv.conf" /etc/resolv.conf; `+script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "GIT_CONFIG_NOSYSTEM=1"}
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS"} {
		cmd.Env = append(cmd.Env, name+"="+bundle)
	}
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
	must(r.t, r.ns.Do(cmd.Start))
	err := cmd.Wait()
	return out.String(), err
}

func (r *rig) run(dir, script string) string {
	r.t.Helper()
	out, err := r.shell(dir, script)
	if err != nil {
		r.t.Fatalf("%s: %v\n%s\n%+v", script, err, out, r.recorded(func(e Event) bool { return e.Code != "" }))
	}
	return out
}

// indexes returns a command's prefix that sets what a guest gets for this section of a policy.
func indexes(t *testing.T, section string) (env, cargoConfig string) {
	p, err := policy.Parse("test.yaml", []byte("indexes: "+section))
	must(t, err)
	for _, v := range p.IndexVariables() {
		env += fmt.Sprintf("'%s=%s' ", v.Name, v.Value)
	}
	return "env " + env, p.CargoConfig()
}

func need(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		t.Skip(program, "is not installed")
	}
	t.Parallel()
	return path
}

func tarball(t *testing.T, files map[string]string) []byte {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	archive := tar.NewWriter(z)
	for name, text := range files {
		must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, _ = io.WriteString(archive, text)
	}
	must(t, archive.Close())
	must(t, z.Close())
	return b.Bytes()
}

func zipped(t *testing.T, files map[string]string) []byte {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for name, text := range files {
		file, err := archive.Create(name)
		must(t, err)
		_, _ = io.WriteString(file, text)
	}
	must(t, archive.Close())
	return b.Bytes()
}

// files serves bodies by path, with ranges.
func files(bodies map[string][]byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if body, ok := bodies[r.URL.Path]; ok {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
		} else {
			http.NotFound(w, r)
		}
	}
}

func TestCurl(t *testing.T) {
	need(t, "curl")
	r := newRig(t, "allow: [api.example.com]")
	r.origin("api.example.com", hello)
	out := r.run(t.TempDir(), `for v in --http1.1 --http2; do curl -sS $v -w ' %{http_version}\n' https://api.example.com/; done
		curl -sS --http2 -w ' %{http_version}\n' http://api.example.com/`)
	equal(t, "output", out, "hello from api.example.com 1.1\nhello from api.example.com 2\nhello from api.example.com 1.1\n")
	if _, err := r.shell(t.TempDir(), "curl -sS https://evil.example.net/"); err == nil {
		t.Error("curl reached a forbidden name")
	}
	equal(t, "denials for curl's one lookup", len(r.recorded(func(e Event) bool { return !e.Allowed })), 1)
}

func TestPythonWithStrictX509(t *testing.T) {
	need(t, "python3")
	r := newRig(t, "allow: [api.example.com]")
	r.origin("api.example.com", hello)
	contains(t, r.run(t.TempDir(), `python3 -c 'import ssl, urllib.request as u
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen("https://api.example.com/", context=c).read())'`), "hello from api.example.com")
}

func TestGitClonesWithAnInjectedToken(t *testing.T) {
	git := need(t, "git")
	r := newRig(t, "allow: [{host: git.example.com, profile: git, credential: {secret: token, basic_user: git}}]")
	served, work := t.TempDir(), t.TempDir()
	const commit = "git -c user.name=a -c user.email=a@example.com commit -qam change"
	r.run(served, "git init -q repo.git; cd repo.git; echo private >file; git add file; "+commit)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + served, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=git"}}
	f := r.origin("git.example.com", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != testSecret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})
	equal(t, "the clone", r.run(work, "git clone -q https://git.example.com/repo.git .; cat file"), "private\n")
	out, err := r.shell(work, "echo more >file; "+commit+"; git push origin HEAD:other")
	if err == nil {
		t.Error("the push went through")
	}
	contains(t, out, "Glovebox refused")
	for _, got := range f.log() {
		equal(t, got.RequestURI+" is a push", strings.Contains(got.RequestURI, "receive-pack"), false)
	}
}

func TestNpmInstall(t *testing.T) {
	need(t, "npm")
	r := newRig(t, "allow: [{host: npm.example.com, profile: npm}]")
	f := r.origin("npm.example.com", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			fmt.Fprint(w, "{}") // an audit that finds nothing
			return
		}
		name, _, isFile := strings.Cut(strings.TrimPrefix(r.URL.Path, "/scoped")[1:], "/-/")
		manifest := fmt.Sprintf(`"name": %q, "version": "1.0.0"`, name)
		if !isFile {
			fmt.Fprintf(w, `{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "https://npm.example.com/%[1]s/-/p-1.0.0.tgz"}}}}`, name, manifest)
			return
		}
		_, _ = w.Write(tarball(t, map[string]string{"package/package.json": "{" + manifest + "}"}))
	}, http1Only)
	packages := "@scope/name"
	for i := range 30 {
		packages += fmt.Sprint(" package-", i)
	}
	dir := t.TempDir()
	// Empty settings keep the machine's own npmrc out of it.
	env, _ := indexes(t, `{npm: https://npm.example.com, npm_scopes: {"@scope": https://npm.example.com/scoped}}`)
	r.run(dir, `echo '{}' >package.json; `+env+`npm install --globalconfig "$HOME/none" --no-update-notifier `+packages)
	for name := range strings.FieldsSeq(packages) {
		_, err := os.Stat(filepath.Join(dir, "node_modules", name, "package.json"))
		must(t, err)
	}
	contains(t, fmt.Sprint(f.targets()), "/scoped/@scope%2fname")
	equal(t, "refusals", fmt.Sprint(r.recorded(func(e Event) bool { return e.Code != "" })), "[]")

	reply, _ := do(t, r.client(1), request(t, "PUT", "https://npm.example.com/package-0", strings.NewReader("{}")))
	equal(t, "publishing", reply.StatusCode, 403)
	r.wantCode(policy.CodeRequest)
}

func TestGoModDownload(t *testing.T) {
	need(t, "go")
	r := newRig(t, "allow: [{host: go.example.com, profile: go}]")
	r.origin("go.example.com", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/example.com/!lib/@v/v1.0.0.info":
			fmt.Fprint(w, `{"Version": "v1.0.0"}`)
		case "/example.com/!lib/@v/v1.0.0.mod":
			fmt.Fprintln(w, "module example.com/Lib")
		case "/example.com/!lib/@v/v1.0.0.zip":
			_, _ = w.Write(zipped(t, map[string]string{"example.com/Lib@v1.0.0/lib.go": "package lib\n"}))
		default:
			http.NotFound(w, r)
		}
	})
	env, _ := indexes(t, "{go: https://go.example.com}")
	equal(t, "the module's file", r.run(t.TempDir(), `export GOSUMDB=off GOFLAGS=-modcacherw GOTOOLCHAIN=local GOENV=off
		go telemetry off; `+env+`go mod download example.com/Lib@v1.0.0; cat "$HOME"/go/pkg/mod/example.com/*/lib.go`), "package lib\n")
}

// `make test` installs uv.
func TestUvInstall(t *testing.T) {
	uv, err := filepath.Abs("../../.cache/uv/bin/uv")
	must(t, err)
	need(t, uv)
	r := newRig(t, "allow: [{host: index.example.com, profile: pypi}, {host: files.example.com, profile: pypi}]")
	const wheel = "/lib-1.0-py3-none-any.whl"
	r.origin("index.example.com", files(map[string][]byte{"/simple/lib/": []byte(`<a href="https://files.example.com` + wheel + `">lib</a>`)}))
	r.origin("files.example.com", files(map[string][]byte{wheel: zipped(t, map[string]string{
		"lib.py":                     "installed\n",
		"lib-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lib\nVersion: 1.0\n",
		"lib-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"lib-1.0.dist-info/RECORD":   "",
	})}))
	dir := t.TempDir()
	env, _ := indexes(t, "{pip: https://index.example.com/simple}")
	r.run(dir, env+fmt.Sprintf("%q pip install --no-config --python %q --target . lib", uv, filepath.Join(filepath.Dir(uv), "python")))
	equal(t, "the module", r.run(dir, "cat lib.py"), "installed\n")
}

func TestCargoFetch(t *testing.T) {
	cargo := need(t, "cargo")
	r := newRig(t, "allow: [{host: index.example.com, profile: cargo}, {host: files.example.com, profile: cargo}]")
	crate := tarball(t, map[string]string{"leaf-1.0.0/Cargo.toml": "[package]\nname = 'leaf'\nversion = '1.0.0'\n", "leaf-1.0.0/src/lib.rs": "// fetched\n"})
	r.origin("index.example.com", files(map[string][]byte{
		"/config.json": []byte(`{"dl": "https://files.example.com"}`),
		"/le/af/leaf":  fmt.Appendf(nil, `{"name": "leaf", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`, sha256.Sum256(crate)),
	}))
	r.origin("files.example.com", files(map[string][]byte{"/leaf/1.0.0/download": crate}))
	// rustup looks for its toolchains in the home directory, which here is a new one.
	rustup := filepath.Join(filepath.Dir(cargo), "../../.rustup")
	dir := t.TempDir()
	if _, err := r.shell(dir, fmt.Sprintf("RUSTUP_HOME=%q cargo --version", rustup)); err != nil {
		t.Skip("cargo has no toolchain")
	}
	for section, dependency := range map[string]string{
		"{cargo_registries: {our-own: sparse+https://index.example.com}}": `{version = "1", registry = "our-own"}`,
		"{cargo: sparse+https://index.example.com}":                       `"1"`,
	} {
		env, config := indexes(t, section)
		contains(t, r.run(t.TempDir(), fmt.Sprintf(`export RUSTUP_HOME=%q; mkdir "$HOME/.cargo"; echo '%s' >"$HOME/.cargo/config.toml"
			cargo init -q --vcs none --lib --name app; echo 'leaf = %s' >>Cargo.toml
			%scargo fetch; cat "$HOME"/.cargo/registry/src/*/leaf-1.0.0/src/lib.rs`, rustup, config, dependency, env)), "// fetched")
	}
}

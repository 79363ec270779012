package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"debug/elf"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images"
	it "glovebox/internal/imagetest"
	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

// staticBusybox is a program that needs no library, and acts as its file's name.
func staticBusybox(t *testing.T) string {
	t.Helper()
	path, _ := exec.LookPath("busybox")
	data, _ := os.ReadFile(path)
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Fatal("this test needs a static busybox: sudo apt-get install -y busybox-static")
	}
	return string(data)
}

func busyboxLayer(t *testing.T) []byte {
	layer := []it.Entry{it.File("bin/busybox", staticBusybox(t)).With(0o755, 0, 0)}
	for _, name := range strings.Fields("sh cat echo find id ln mkdir rm sort stat true") {
		layer = append(layer, it.Link("bin/"+name, "bin/busybox"))
	}
	return it.Tar(t, layer...)
}

// scratchImageName is unique in the assets, which other runs share, and goes with the test.
func scratchImageName(t *testing.T, h *harness.Host) string {
	name := "e2e-" + rand.Text()
	t.Cleanup(func() {
		if store, err := images.Open(h.AssetsDir); err == nil {
			_ = store.Remove(context.Background(), images.Shared, name)
		}
	})
	return name
}

func wantImageFailure(t *testing.T, r harness.Result, text string) {
	t.Helper()
	if r.Code != 125 || !strings.Contains(r.Stderr, text) {
		t.Errorf("want a failure that says %q, got %v", text, r)
	}
}

func writeDockerLogin(h *harness.Host, host string) string {
	return filepath.Dir(h.WriteFile("docker/config.json", fmt.Sprintf(`{"auths":{%q:{"username":%q,"password":%q}}}`, host, it.Username, it.Password)))
}

func TestBrokenCredentialHelperDoesNotStopAPublicPull(t *testing.T) {
	t.Parallel()
	h, reg := harness.New(t), it.NewRegistry(t, nil)
	reg.Push(t, "app:1", it.Image(t, "amd64", oci.Config{}, it.Tar(t, it.File("name", rand.Text()))))
	h.ServeWorld(reg, "private.example.com")
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.SetBasicAuth(it.Username, it.Password)
		reg.ServeHTTP(w, r)
	}), "public.example.com")
	h.Env = append(h.Env, "DOCKER_CONFIG="+filepath.Dir(h.WriteFile("docker/config.json", `{"credsStore":"uninstalled"}`)))
	name := scratchImageName(t, h)
	if r := h.Run("image", "import", "public.example.com/app:1", name); r.Code != 0 || !strings.Contains(r.Stderr, "docker-credential-uninstalled") {
		t.Errorf("want the image, and a word on the helper: %s", r)
	}
	r := h.Run("image", "import", "private.example.com/app:1", name)
	wantImageFailure(t, r, "refused access")
	wantImageFailure(t, r, "docker-credential-uninstalled")
}

func TestImageFromRegistryWithLogin(t *testing.T) {
	t.Parallel()
	h, reg := harness.New(t), it.NewRegistry(t, nil)
	netRaw := "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14)
	reg.Push(t, "team/app:1", it.Image(t, "amd64", oci.Config{User: "app", WorkingDir: "/srv/app", Env: []string{"PATH=/bin", "GREETING=from the image", "MINE=no"}},
		busyboxLayer(t), it.Tar(t,
			it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:4321::/home/app:/bin/sh\n"),
			it.File("srv/app/private", "").With(0o600, 1234, 4321),
			it.File("opt/cat", staticBusybox(t)).With(0o755, 0, 0).Xattr("security.capability", netRaw))))
	h.ServeWorld(reg, "registry.example.com")
	name, ref := scratchImageName(t, h), "registry.example.com/team/app:1"
	wantImageFailure(t, h.Run("image", "import", ref, name), "docker login registry.example.com")

	// As under sudo: the login is the invoking user's, and its helper answers only that user.
	helper := h.WriteFile("bin/docker-credential-test", fmt.Sprintf(
		"#!/bin/sh\n[ $(id -u) = 65534 ] && echo '{\"Username\":%q,\"Secret\":%q}'\n", it.Username, it.Password))
	config := h.WriteFile("docker/config.json", `{"credsStore":"test"}`)
	for _, path := range []string{helper, filepath.Dir(helper), config, filepath.Dir(config)} {
		if err := os.Chmod(path, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	pull := h.Command("image", "import", ref, name)
	pull.Env = append(pull.Env, "SUDO_UID=65534", "DOCKER_CONFIG="+filepath.Dir(config), "PATH="+filepath.Dir(helper)+":"+os.Getenv("PATH"))
	if r := h.StartCmd(pull).Wait(); r.Code != 0 || !strings.Contains(r.Stderr, "downloading layer 2 of 2") || !strings.HasPrefix(r.Stdout, name+" sha256:") {
		t.Fatal(r)
	}

	got := h.MustRun("run", "--image", name, "--env", "MINE=yes", "--", "sh", "-c",
		`echo "$GREETING $MINE $PWD $(id -u):$(id -g)"; stat -c '%a %u %h' private /bin/sh; /opt/cat /proc/self/status`)
	if !strings.HasPrefix(got, "from the image yes /srv/app 1234:4321\n600 1234 1\n755 0 12\n") || !strings.Contains(got, "CapEff:\t0000000000002000") {
		t.Errorf("the guest said:\n%s", got)
	}
	h.MustRun("image", "rm", name)
	wantImageFailure(t, h.Run("run", "--image", name, "--", "true"), "glovebox image import")
	h.AssertClean()
}

func TestImageWithoutShellAndWithEscapes(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	victim := h.WriteFile("victim/file", "the host's")
	up := strings.Repeat("../", 12)
	layout := it.Layout(t, "app", it.Image(t, "amd64", oci.Config{}, it.Tar(t,
		it.File("app/cat", staticBusybox(t)).With(0o755, 0, 0),
		it.File("srv/"+up+"climbed", "one "), it.File(up+victim, "two "),
		it.Symlink("out", filepath.Dir(victim)), it.File("out/dropped", "three"), it.Link("linked", up+victim))))
	name := scratchImageName(t, h)
	h.MustRun("image", "import", layout, name)
	if got := h.MustRun("run", "--image", name, "--", "/app/cat", "/climbed", "/linked"); got != "one two " {
		t.Errorf("the guest read %q", got)
	}
	left, _ := os.ReadDir(filepath.Dir(victim))
	if data, _ := os.ReadFile(victim); len(left) != 1 || string(data) != "the host's" {
		t.Errorf("the host's directory holds %v, and its file %q", left, data)
	}
	h.AssertClean()
}

func TestImageWithWhiteoutsAndCommit(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	var archive bytes.Buffer
	z := gzip.NewWriter(&archive)
	_, _ = z.Write(it.DockerArchive(t, map[string]oci.Image{"example.com/app:1": it.Image(t, "amd64", oci.Config{Env: []string{"KEPT=yes"}},
		busyboxLayer(t),
		it.Tar(t, it.File("data/gone", ""), it.File("data/kept", ""), it.File("data/cache/old", "")),
		it.Tar(t, it.File("data/.wh.gone", ""), it.File("data/cache/new", ""), it.File("data/cache/.wh..wh..opq", "")))}))
	z.Close()
	parent, child := scratchImageName(t, h), scratchImageName(t, h)
	d := h.Serve()
	h.MustRun("image", "import", "--server", d.Socket, h.WriteFile("app.tar.gz", archive.String()), parent)

	id := strings.TrimSpace(h.MustRun("session", "create", "--image", parent, "--writable-root", "--env", "SESSION=only"))
	got := h.MustRun("session", "exec", id, "--", "sh", "-c",
		"find /data -type f | sort; rm /data/kept; echo made >/data/a; ln /data/a /data/b; echo private >/workspace/w")
	if got != "/data/cache/new\n/data/kept\n" {
		t.Errorf("the layers left %q", got)
	}
	wantImageFailure(t, h.Run("image", "commit", "--workdir", "data", id, child), "not an absolute path")
	h.MustRun("image", "commit", "--env", "ADDED=too", "--user", "7", "--workdir", "/data", "--cmd", `echo "$ADDED $(id -u) $PWD" >/tmp/started`, id, child)
	h.MustRun("session", "kill", id)

	id = strings.TrimSpace(h.MustRun("session", "create", "--image", child, "--ready-cmd", "cat /tmp/started"))
	got = h.MustRun("session", "exec", id, "--", "sh", "-c", `find /data /workspace -type f | sort; cat /data/b; stat -c %h /data/a; echo "$KEPT/$SESSION"; cat /tmp/started`)
	if got != "/data/a\n/data/b\n/data/cache/new\nmade\n2\nyes/\ntoo 7 /data\n" {
		t.Errorf("the committed image holds %q", got)
	}
	wantImageFailure(t, h.Run("image", "commit", id, parent), "--writable-root")
	wantImageFailure(t, h.Run("image", "rm", child), "in use")
	h.MustRun("session", "kill", id)
	h.MustRun("image", "rm", child)
	h.MustRun("image", "rm", parent)
}

func TestImagesOfTenants(t *testing.T) {
	t.Parallel()
	if harness.Lab() {
		t.Skip("boots no VM, so the lab adds nothing")
	}
	h := harness.New(t)
	reg := it.NewRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		moved := strings.HasPrefix(r.URL.Path, "/v2/moved/")
		if moved {
			http.Redirect(w, r, "https://inner.example.com/", http.StatusTemporaryRedirect)
		}
		return moved
	})
	reg.Push(t, "app:1", it.Image(t, "amd64", oci.Config{}, it.Tar(t, it.File("a", "1"))))
	world, inner := h.ServeWorld(reg, "registry.example.com"), h.ServeWorld(harness.Text("inner"), "inner.example.com")
	ref, login := "registry.example.com/app:1", "DOCKER_CONFIG="+writeDockerLogin(h, "registry.example.com")

	// The daemon's host has a login, and assets of its own with no image.
	h.Env = append(h.Env, "GLOVEBOX_ASSETS_DIR="+filepath.Join(h.Dir, "assets"), login)
	h.Serve()
	ceiling := func(ranges string) string {
		return h.WriteFile("ceiling.yaml", "version: 1\nnetwork:\n  private_ranges: ["+ranges+"]\n")
	}
	h.MustRun("tenant", "create", "acme", "--ceiling", ceiling(world.Addr.String()+"/32"))
	h.MustRun("tenant", "create", "other")
	keys := map[string]string{}
	for _, tenant := range []string{"acme", "other"} {
		keys[tenant] = strings.TrimSpace(h.MustRun("key", "create", "--tenant", tenant, "--scope", "administer"))
	}
	as := func(tenant, env string, args ...string) harness.Result {
		cmd := h.Command(append([]string{"image"}, args...)...)
		cmd.Env = append(cmd.Env, "GLOVEBOX_API_KEY="+keys[tenant], env)
		return h.StartCmd(cmd).Wait()
	}
	names := func(tenant string) (names []string) {
		var list struct{ Images []struct{ Name string } }
		if r := as(tenant, login, "list", "--json"); json.Unmarshal([]byte(r.Stdout), &list) != nil {
			t.Fatal(r)
		}
		for _, image := range list.Images {
			names = append(names, image.Name)
		}
		return names
	}

	wantImageFailure(t, as("other", login, "import", ref), "private_ranges")
	if world.Connections() != 0 {
		t.Errorf("a tenant without %s in its ceiling reached the registry", sealed.Range)
	}
	wantImageFailure(t, as("acme", login, "import", "registry.example.com/moved:1"), "private_ranges")
	if inner.Connections() != 0 {
		t.Error("a redirect led past the ceiling")
	}
	wantImageFailure(t, as("acme", "DOCKER_CONFIG=", "import", ref), "refused access")
	wantImageFailure(t, as("acme", login, "import", "--plain-http", ref), "only the operator")
	if r := as("acme", login, "import", ref, "own"); r.Code != 0 {
		t.Fatal(r)
	}
	h.MustRun("tenant", "update", "acme", "--max-images", "1KiB")
	wantImageFailure(t, as("acme", login, "import", ref, "more"), "may keep 200 images and 1.0 KiB")
	if usage := h.MustRun("usage", "--tenant", "acme"); !regexp.MustCompile(`images +[1-9].* 1.0 KiB`).MatchString(usage) {
		t.Errorf("the usage: %s", usage)
	}
	h.MustRun("tenant", "update", "acme", "--max-images", "0")
	h.MustRun("image", "import", ref, "common")
	if acme, other := names("acme"), names("other"); !slices.Equal(acme, []string{"own", "common"}) || !slices.Equal(other, []string{"common"}) {
		t.Errorf("acme sees %q, and the other tenant %q", acme, other)
	}
	wantImageFailure(t, as("other", login, "rm", "own"), "no image")
	wantImageFailure(t, as("acme", login, "rm", "common"), "only the operator")
	wantImageFailure(t, as("acme", login, "import", h.WriteFile("junk.tar", strings.Repeat("junk", 1<<20))), "not tar")
	wantImageFailure(t, as("acme", login, "import", "missing.tar"), "no such file")
}

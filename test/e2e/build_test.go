package e2e

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images"
	it "glovebox/internal/imagetest"
	"glovebox/internal/must"
	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

// smallBuilder starts sooner under emulation.
var smallBuilder = []string{"--vcpus", "1", "--memory", "1G", "--disk", "4G"}

func startBuild(h *harness.Host, flags ...string) *harness.Process {
	return h.Start(append(append([]string{"image", "build"}, smallBuilder...), flags...)...)
}

// finished waits for as long as a process takes, which under emulation can be more than one step may.
func finished(t *testing.T, p *harness.Process) harness.Result {
	t.Helper()
	<-p.Done()
	r := p.Wait()
	if r.Code != 0 {
		t.Fatal(r)
	}
	return r
}

// wantNoFileHolds searches every file of an image.
func wantNoFileHolds(t *testing.T, h *harness.Host, image string, texts ...string) {
	t.Helper()
	root := must.Get(must.Get(images.Open(h.AssetsDir))(t).Resolve(images.Shared, image))(t).Path
	dir := filepath.Join(h.Dir, "unpacked")
	hostShell(t, h, "unsquashfs -q -n -d "+dir+" "+root)
	for _, text := range texts {
		if found := hostShell(t, h, "grep -rlF -e '"+text+"' "+dir+" || [ $? = 1 ]"); found != "" {
			t.Errorf("%q is in %s", text, found)
		}
	}
}

// lineOfCA is a line of the gateway's certificate that no other has.
func lineOfCA(t *testing.T, h *harness.Host, id string) string {
	t.Helper()
	return strings.TrimSpace(h.MustRun("session", "exec", id, "--", "sh", "-c", "{ read -r _; read -r line; } </run/glovebox/ca.crt; echo $line"))
}

const twoStages = `# syntax=docker/dockerfile:1
ARG TOOLS
FROM $TOOLS AS fetch
RUN --mount=type=secret,id=token busybox wget -O /package --header "X-Token: $(cat /run/secrets/token)" http://index.example.com/package
RUN for host in forbidden.example.com FORBIDDEN_ADDRESS; do busybox wget http://$host/; [ $? = 1 ] || exit; done

FROM LOCAL AS app
COPY --from=fetch /package /www/
COPY files /www/files
HEALTHCHECK CMD busybox wget -qO- http://127.0.0.1:8000/package
CMD busybox sleep 1; exec busybox httpd -f -p 8000 -h /www
RUN echo LAST >/www/last

FROM missing.example.com/never
`

func TestBuild(t *testing.T) {
	harness.Long(t, "it runs two builds in an emulated Docker")
	t.Parallel()
	s, reg := newServed(t), it.NewRegistry(t, nil)
	h, local, built, secret := s.h, strings.ToLower(rand.Text()), scratchImageName(t, s.h), rand.Text()
	remote := "registry.example.com/tools:" + local
	t.Cleanup(func() {
		store := must.Get(images.Open(h.AssetsDir))(t)
		_, _ = store.Remove(context.Background(), images.Shared, local), store.Remove(context.Background(), images.Shared, remote)
	})
	reg.Push(t, "tools:"+local, it.Image(t, "amd64", oci.Config{}, busyboxLayer(t)))
	h.MustRun("image", "import", it.Layout(t, "app", it.Image(t, "amd64", oci.Config{Env: []string{"KEPT=$as it is"}}, busyboxLayer(t),
		it.Tar(t, it.File("etc/ssl/certs/ca-certificates.crt", "roots\n")))), local)
	h.ServeWorld(reg, "registry.example.com")
	h.Env = append(h.Env, "DOCKER_CONFIG="+writeDockerLogin(h, "registry.example.com"))
	index, forbidden := h.ServeWorld(harness.Text("installed\n"), "index.example.com"), h.ServeWorld(harness.Text("no"), "forbidden.example.com")
	for name, content := range map[string]string{"files/kept": "", "files/ignored": "", ".dockerignore": "**/ignored\n"} {
		h.WriteFile("app/"+name, content)
	}
	build := func(last string) *harness.Process {
		h.WriteFile("app/Dockerfile", strings.NewReplacer("LOCAL", local, "FORBIDDEN_ADDRESS", forbidden.Addr.String(), "LAST", last).Replace(twoStages))
		return startBuild(h, "-t", built, "--target", "app", "--build-arg", "TOOLS="+remote, "--secret", "id=token,src="+h.WriteFile("token", secret),
			"--allow", "index.example.com", "--allow-private", sealed.Range, "app")
	}

	first := build("one")
	var builder string
	h.Eventually("the builder", func() bool {
		builder = strings.TrimSpace(h.MustRun("session", "list", "--quiet", "--label", "glovebox.build="+built))
		return builder != ""
	})
	intruder := h.Command("session", "exec", builder, "--", "true")
	intruder.Env = append(intruder.Env, "GLOVEBOX_API_KEY="+s.key("--scope", "administer"))
	wantImageFailure(t, h.StartCmd(intruder).Wait(), "only the operator can use it")
	if log := finished(t, first).Stderr; !strings.Contains(log, "RUN echo one") || !strings.Contains(log, "denied forbidden.example.com") {
		t.Errorf("the log lacks a step or the denial:\n%s", log)
	}
	if got := index.Requests(); len(got) != 1 || got[0].Header.Get("X-Token") != secret || forbidden.Connections() != 0 {
		t.Errorf("the index got %+v, and the forbidden server %d connections", got, forbidden.Connections())
	}

	log := finished(t, build("two")).Stderr
	if cached := strings.Count(log, " CACHED"); cached != 4 || len(index.Requests()) != 1 || strings.Contains(log, "pulling") || strings.Contains(log, "copying") {
		t.Errorf("want every step but the last from the cache, and no image fetched again:\n%s", log)
	}
	session := s.api.Session(s.id("session", "create", "--image", built, "--start"))
	wantText(t, s.sh(session, `for page in package last; do busybox wget -qO- http://127.0.0.1:8000/$page; done; find /www/files -type f; echo "$KEPT"`),
		"installed\ntwo\n/www/files/kept\n$as it is")
	wantNoFileHolds(t, h, built, secret, lineOfCA(t, h, session.ID))
	s.kill(session)

	cache := strings.Fields(hostShell(t, h, "glovebox snapshot list | grep build:shared-cache"))[0]
	wantImageFailure(t, h.Run("session", "create", "--from", cache), "only a build starts from it")
	if stored := hostShell(t, h, "tar -cS -C "+h.StateDir+" . 2>/dev/null | grep -aoE 'echo two|"+secret+"' | sort -u"); strings.TrimSpace(stored) != "echo two" {
		t.Errorf("want the state directory to hold the cache and not the secret, and it holds %q", stored)
	}
	h.MustRun("snapshot", "rm", "build:shared-cache")
}

const pythonService = `FROM base AS wheels
RUN pip install --quiet --target /libraries fixture
RUN ! curl -sS https://forbidden.example.com/

FROM base
COPY --from=wheels /libraries /app
WORKDIR /app
HEALTHCHECK CMD curl -fsS http://127.0.0.1:8000/
CMD ["python3", "-m", "http.server", "8000"]
`

// It needs no daemon, and its index is in the policy alone.
func TestBuildOnBaseWithPip(t *testing.T) {
	harness.Long(t, "copies the base image into a builder, and out again")
	t.Parallel()
	h := harness.New(t)
	built := scratchImageName(t, h)
	h.ServeWorld(fixtureFiles{
		"/simple/fixture/":     []byte(`<!DOCTYPE html><a href="/` + fixtureWheelName + `">wheel</a>`),
		"/" + fixtureWheelName: fixtureWheel(t),
	}, "index.example.com")
	forbidden := h.ServeWorld(harness.Text("no"), "forbidden.example.com")
	h.WriteFile("app/Dockerfile", pythonService)
	h.WriteFile("app/.devcontainer/devcontainer.json", `{"build": {"dockerfile": "../Dockerfile"}, "containerEnv": {"MODE": "dev"}, "forwardPorts": [8000]}`)
	policy := h.WriteFile("policy.yaml", "network:\n  allow: [{host: index.example.com, profile: pypi}]\n  private_ranges: ["+sealed.Range+"]\n"+
		"indexes: {pip: https://index.example.com/simple}\n")
	log := finished(t, startBuild(h, "-t", built, "--policy", policy, "--timeout", "3h", "-f", "app/.devcontainer/devcontainer.json", "app")).Stderr
	if !strings.Contains(log, "left out: forwardPorts") || forbidden.Connections() != 0 {
		t.Errorf("the forbidden server got %d connections, and the log says:\n%s", forbidden.Connections(), log)
	}
	h.MustRun("snapshot", "rm", "build:shared-cache")
	h.AssertClean()

	s := serveOn(t, h)
	session := s.api.Session(s.id("session", "create", "--image", built, "--start"))
	wantText(t, s.sh(session, `curl -fsS http://127.0.0.1:8000/fixture.py; echo "$MODE $(id -un) $PIP_INDEX_URL."`), "# from the wheel\ndev user .")
	wantNoFileHolds(t, h, built, lineOfCA(t, h, session.ID))
	s.kill(session)
}

func TestBuildThatFails(t *testing.T) {
	harness.Long(t, "starts two builders")
	t.Parallel()
	h := harness.New(t)
	name := scratchImageName(t, h)
	for dockerfile, want := range map[string][]string{
		"FROM scratch\nCOPY missing /\n": {"Dockerfile:2", `"/missing": not found`, "the build failed"},
		"FROM gone.example.com/app:1\n":  {"pull from gone.example.com"},
	} {
		h.WriteFile("app/Dockerfile", dockerfile)
		p := startBuild(h, "-t", name, "app")
		<-p.Done()
		wantExit(t, p.Wait(), 125, want...)
	}
	wantImageFailure(t, h.Run("image", "rm", name), "there is no image")
	h.MustRun("snapshot", "rm", "build:shared-cache")
	h.AssertClean()
}

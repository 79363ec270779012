package e2e

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images"
	it "glovebox/internal/imagetest"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// composeSteps is how many of the harness's steps one command here may stand for: a
// build, Docker's start and a load, or a hundred checks.
const composeSteps = 10

func (i inspectHost) untilDone(p *harness.Process) *harness.Process {
	select {
	case <-p.Done():
	case <-time.After(composeSteps * harness.StepTimeout()):
	}
	return p
}

// importTaskImages adds `shell` and `bare`, which the files in tests/docker name.
func (i inspectHost) importTaskImages() {
	busybox := staticBusybox(i.t)
	applets, err := exec.Command("busybox", "--list").Output()
	if err != nil {
		i.t.Fatal(err)
	}
	shell := []it.Entry{
		it.File("bin/busybox", busybox).With(0o755, 0, 0), it.Symlink("usr/bin/env", "/bin/busybox"),
		it.File("bin/bash", "#!/bin/sh\n[ \"$1\" = --login ] && shift\nexec sh \"$@\"\n").With(0o755, 0, 0),
		it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n"), it.File("etc/group", "root:x:0:\nuser:x:1000:\n"),
		// The self-check makes accounts, and Debian's BusyBox cannot.
		it.File("bin/adduser", `#!/bin/sh
[ "$1" = --help ] && exit
for name; do :; done
echo "$name:x:2000:2000::/home/$name:/bin/sh" >>/etc/passwd && mkdir "/home/$name" && chown 2000:2000 "/home/$name"
`).With(0o755, 0, 0),
		it.File("bin/userdel", "#!/bin/sh\nsed -i \"/^$2:/d\" /etc/passwd && rm -rf \"/home/$2\"\n").With(0o755, 0, 0),
		it.Dir("tmp").With(0o1777, 0, 0), it.Dir("root"), it.Dir("home/user").With(0o755, 1000, 1000),
	}
	for _, name := range strings.Fields(string(applets)) {
		if name != "busybox" {
			shell = append(shell, it.Symlink("bin/"+name, "busybox"))
		}
	}
	for name, files := range map[string][]it.Entry{"shell": shell, "bare": {it.File("sleep", busybox).With(0o755, 0, 0)}} {
		image := it.Image(i.t, "amd64", oci.Config{Cmd: []string{"sh"}}, it.Tar(i.t, files...))
		i.MustRun("image", "import", i.WriteFile(name+".tar", string(it.DockerArchive(i.t, map[string]oci.Image{name: image}))), name)
	}
}

func (i inspectHost) pytest(args ...string) {
	result := i.untilDone(i.start("pytest", append([]string{"-q", "--durations=5"}, args...)...)).Wait()
	if i.t.Log(result.Stdout); result.Code != 0 {
		i.t.Error(result.Stderr)
	}
}

func TestInspectDockerTasks(t *testing.T) {
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip("set GLOVEBOX_TEST_LONG=1")
	}
	t.Parallel()
	i := newInspectHost(t)
	store, err := images.Open(i.AssetsDir)
	if err != nil {
		t.Fatal(err)
	}
	docker, err := store.Stock(images.Docker)
	if err != nil {
		t.Fatal(err)
	}
	// Other runs share the assets, and none shares this tenant's images.
	tenant := "evals-" + strings.ToLower(rand.Text())
	t.Cleanup(func() {
		all, _ := store.List(tenant)
		for _, image := range all {
			if image.Tenant == tenant {
				_ = store.Remove(context.Background(), tenant, image.Name)
			}
		}
	})
	i.daemon = i.Serve("--config", i.WriteFile("config.yaml", "{version: 1, pool_size: 0, limits: {vcpus: 8, memory: 8G, disk: 80G}}"))
	i.sessions = v1.NewSessionServiceClient(i.daemon.Dial())
	i.MustRun("tenant", "create", tenant)
	defaults := i.WriteFile("defaults.yaml", "{vcpus: 1, memory: 1G, disk: 4G, build: {vcpus: 1, memory: 1G, disk: 4G}}")
	i.Env = append(i.Env, "GLOVEBOX_TENANT="+tenant, "GLOVEBOX_INSPECT_DEFAULTS="+defaults)
	i.importTaskImages()
	if err := os.CopyFS(i.Dir, os.DirFS(i.tests+"/docker/task")); err != nil {
		t.Fatal(err)
	}

	i.run("Compose reads what we send as it does the task's files", true, func(t *testing.T, i inspectHost) {
		const program = "usr/libexec/docker/cli-plugins/docker-compose"
		root := filepath.Join(t.TempDir(), "root")
		if out, err := exec.Command("unsquashfs", "-d", root, docker.Path, program).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		i.Env = append(i.Env, "COMPOSE_PROGRAM="+filepath.Join(root, program))
		i.pytest(i.tests + "/docker/test_against_compose.py")
	})

	i.run("two services and a build", true, func(t *testing.T, i inspectHost) {
		eval := i.untilDone(i.evalFrom("task.py", "two_services", "--max-sandboxes", "2"))
		i.scoresFully(eval, 3)
		if builds := strings.Count(eval.Stdout(), "Glovebox is building"); builds != 1 {
			t.Errorf("%d builds in %v", builds, eval.Wait())
		}
		if sessions := i.MustRun("session", "list", "--all", "--json"); strings.Count(sessions, `"snapshot_id":"snap-`) != 2 {
			t.Errorf("two samples should have started from the other's snapshot: %s", sessions)
		}
		if left := i.MustRun("snapshot", "list"); strings.Contains(left, "inspect-") {
			t.Errorf("a snapshot is left: %s", left)
		}

		i.run("its Dockerfile alone is not built again", true, func(t *testing.T, i inspectHost) {
			eval := i.untilDone(i.evalFrom("task.py", "dockerfile"))
			if i.scoresFully(eval, 1); strings.Contains(eval.Stdout(), "Glovebox is building") {
				t.Error(eval.Wait())
			}
		})
	})

	i.run("the self-check and our own tests", true, func(_ *testing.T, i inspectHost) {
		i.pytest(i.tests+"/docker/test_container_self_check.py", i.tests+"/docker/test_containers.py")
	})
}

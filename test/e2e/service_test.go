package e2e

import (
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/daemon/fault"
	it "glovebox/internal/imagetest"
	v1 "glovebox/proto/glovebox/v1"
)

// The service waits before it listens, so a create that did not wait for it would be seen.
const slowServer = `echo "start as $(id -u) in $PWD" | busybox tee -a /data/starts; busybox sleep 2; exec busybox httpd -f -p 8000 -h /data`

const fetchStarts = "busybox wget -qO- http://127.0.0.1:8000/starts"

func TestServices(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	h, image := s.h, scratchImageName(t, s.h)
	h.MustRun("image", "import", it.Layout(t, "app", it.Image(t, "amd64", oci.Config{
		Entrypoint: []string{"sh", "-c"}, Cmd: []string{slowServer}, Volumes: map[string]struct{}{"/data": {}, "/seeded dir": {}},
		Healthcheck: &oci.HealthConfig{Test: []string{"CMD-SHELL", fetchStarts}},
	}, busyboxLayer(t), it.Tar(t, it.File("seeded dir/seed", "seed\n"), it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n")))), image)

	session := s.api.Session(s.id("session", "create", "--image", image, "--start"))
	asRoot := func(id, script string) string {
		t.Helper()
		return h.MustRun("session", "exec", "--user", "root", id, "--", "sh", "-ec", script)
	}
	wantText(t, s.sh(session, fetchStarts), "start as 0 in /")
	wantText(t, h.MustRun("session", "logs", session.ID), "start as 0 in /")

	t.Run("volumes", func(t *testing.T) {
		wantText(t, asRoot(session.ID, `cd "/seeded dir"; echo more >>seed; cat seed`), "seed\nmore")
	})
	t.Run("modules", func(t *testing.T) {
		wantText(t, asRoot(session.ID, `loaded() { busybox grep -oE '^(bridge|tun|loop|dummy) ' /proc/modules | sort | busybox xargs; }
			echo "none:$(loaded)"; busybox ip link add b0 type bridge; : <>/dev/net/tun; : <>/dev/loop-control; /usr/local/sbin/modprobe dummy; loaded
			echo x 2>/dev/null >/lib/modules/$(busybox uname -r)/x || echo read-only`), "none:\nbridge dummy loop tun\nread-only")
	})

	start := func(service *v1.Service) error {
		_, err := s.api.Sessions.StartService(h.Context(), &v1.StartServiceRequest{SessionId: session.ID, Service: service})
		return err
	}
	s.must(start(nil))
	if err := start(&v1.Service{Command: []string{"true"}}); fault.Of(err) != fault.WrongState {
		t.Errorf("a second service gave %v", err)
	}
	copied := s.id("session", "create", "--from", s.id("session", "snapshot", session.ID), "--start")
	wantText(t, asRoot(copied, fetchStarts), "start as 0 in /")
	h.MustRun("session", "kill", copied)

	h.MustRun("session", "pause", session.ID)
	h.MustRun("session", "resume", "--cold", session.ID)
	wantText(t, asRoot(session.ID, "until "+fetchStarts+" 2>/dev/null; do busybox sleep 0.2; done"), "start as 0 in /\nstart as 0 in /")
	s.kill(session)

	h.WriteFile("project/note", "from the workspace\n")
	wantText(t, h.MustRun("run", "--server", s.Socket, "--image", image, "--workspace", "project",
		"--start-cmd", "cat note >/tmp/seen; id -u >>/tmp/seen", "--ready-cmd", "busybox grep -q 1000 /tmp/seen", "--", "cat", "/tmp/seen"), "from the workspace\n1000")
	for _, failure := range []struct {
		flags []string
		want  []string
	}{
		{[]string{"--start-cmd", "busybox nslookup db.example.com; echo no database >&2; exit 3"}, []string{"status 3", "no database", "denied db.example.com"}},
		{[]string{"--start-cmd", "echo waiting; busybox sleep 1d", "--ready-cmd", "echo not yet; exit 1", "--ready-timeout", "5s"}, []string{"not ready within 5s", "waiting", "not yet"}},
		{[]string{"--start-cmd", `["missing"]`}, []string{"did not start", "command not found"}},
		{[]string{"--ready-cmd", `["missing"]`}, []string{"check cannot run"}},
	} {
		wantExit(t, h.Run(append([]string{"session", "create", "--image", image}, failure.flags...)...), 125, failure.want...)
	}
	if left := strings.TrimSpace(h.MustRun("session", "list", "--quiet")); left != "" {
		t.Errorf("a failed start left %s", left)
	}
}

package e2e

import (
	"crypto/sha1"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images"
	it "glovebox/internal/imagetest"
	"glovebox/internal/must"
	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

// guestShell runs scripts in one session.
type guestShell struct {
	h  *harness.Host
	id string
}

func createGuest(h *harness.Host, flags ...string) guestShell {
	return guestShell{h, strings.TrimSpace(h.MustRun(append([]string{"session", "create", "--timeout", "3h", "--allow-private", sealed.Range}, flags...)...))}
}

func (g guestShell) run(t *testing.T, user, script string) string {
	t.Helper()
	return strings.TrimSpace(g.h.For(t).MustRun("session", "exec", "--user", user, g.id, "--", "sh", "-ec", "exec 2>&1\n"+script))
}

func (g guestShell) want(t *testing.T, user, script, want string) {
	t.Helper()
	if got := g.run(t, user, script); got != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
	}
}

func (g guestShell) fork() guestShell {
	return guestShell{g.h, strings.TrimSpace(g.h.MustRun("session", "fork", g.id))}
}

// commit returns a function that runs unsquashfs on the session's root, as an image.
func (g guestShell) commit(t *testing.T) func(mode string, paths ...string) string {
	name := scratchImageName(t, g.h)
	g.h.For(t).MustRun("image", "commit", g.id, name)
	image := must.Get(must.Get(images.Open(g.h.AssetsDir))(t).Resolve(images.Shared, name))(t)
	return func(mode string, paths ...string) string {
		return string(must.Get(exec.Command("unsquashfs", append([]string{mode, image.Path}, paths...)...).Output())(t))
	}
}

// heldReplies answers /NAME once release is closed, and first says on arrived that it was asked.
func heldReplies(arrived chan<- string, release <-chan struct{}) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- r.URL.Path
		select {
		case <-release:
			fmt.Fprintln(w, "released")
		case <-r.Context().Done():
		}
	})
}

func awaitRequest(t *testing.T, h *harness.Host, arrived <-chan string) {
	t.Helper()
	select {
	case <-arrived:
	case <-h.Context().Done():
		t.Fatal("the guest's request did not arrive")
	}
}

func emptyKeystore() string {
	const body = "\xfe\xed\xfe\xed\x00\x00\x00\x02\x00\x00\x00\x00"
	sum := sha1.Sum([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite" + body))
	return body + string(sum[:])
}

func TestGuestIsAnOrdinaryMachine(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	arrived, release := make(chan string, 2), make(chan struct{})
	h.ServeWorld(heldReplies(arrived, release), "held.example.com")
	entries := []it.Entry{
		it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n"),
		it.File("etc/profile", "PATH=/usr/bin:/bin\nfor f in /etc/profile.d/*.sh; do . $f; done\n"),
		it.File("etc/profile.d/tool.sh", "PATH=/tool:$PATH\n"),
		it.File("etc/ssl/certs/ca-certificates.crt", "roots\n"),
		it.Dir("home/app").With(0o755, 1234, 1234), it.Dir("usr/lib"), it.Dir("usr/local/sbin"), it.Dir("usr/bin"),
		it.Dir("run/app").With(0o750, 1234, 1234), it.File("run/app/seed", "in /run\n"), it.Symlink("var/run", "/run"),
		it.File("tmp/seed", "in /tmp\n"), it.Dir("var/log/app").With(0o755, 1234, 1234), it.Dir("var/cache/app").With(0o755, 1234, 1234),
		it.File("opt/java/openjdk/lib/security/cacerts", emptyKeystore()), it.File("srv/jdk/lib/security/cacerts", emptyKeystore()),
	}
	for _, name := range strings.Fields("cp cut grep ls mkfifo nc sleep touch wget") {
		entries = append(entries, it.Symlink("bin/"+name, "busybox"))
	}
	config := oci.Config{User: "app", Env: []string{"PATH=/opt/tools/bin:/bin", "JAVA_HOME=/srv/jdk"}}
	image := scratchImageName(t, h)
	h.MustRun("image", "import", it.Layout(t, "app", it.Image(t, "amd64", config, busyboxLayer(t), it.Tar(t, entries...))), image)
	h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"))
	const keystoresTrust = `grep -l 'Glovebox gateway CA' /opt/java/openjdk/lib/security/cacerts /srv/jdk/lib/security/cacerts | grep -c .`

	g := createGuest(h, "--image", image, "--allow", "held.example.com")
	for _, row := range []struct{ name, user, script, want string }{
		{"devices", "app", `: <>/dev/fuse; cd /dev; stat -c '%n %a' fuse kmsg full tty ptmx mqueue shm; touch mqueue/q; grep -c QSIZE mqueue/q`,
			"fuse 666\nkmsg 644\nfull 666\ntty 666\nptmx 666\nmqueue 1777\nshm 1777\n1"},
		{"mounts show the image", "app", `cat /var/run/app/seed /tmp/seed; touch /run/app/pid /run/lock/app /tmp/new; stat -c '%a %u' /run/app /tmp`,
			"in /run\nin /tmp\n750 1234\n1777 0"},
		{"usual places", "app", `touch /var/tmp/a /var/log/app/a /var/cache/app/a; stat -c %a /var/tmp`, "1777"},
		{"names", "root", `echo '192.0.2.7 added' >>/etc/hosts; echo 'options ndots:1' >>/etc/resolv.conf; grep -h 'added\|ndots' /etc/hosts /etc/resolv.conf`,
			"192.0.2.7 added\noptions ndots:1"},
		{"the rest is read-only", "root", `for f in /a /etc/a /etc/passwd /var/a /usr/a; do touch $f 2>&1 | grep -c Read-only; done`, "1\n1\n1\n1\n1"},
		{"a login shell", "app", `sh -lc 'echo $PATH'`, "/tool:/opt/tools/bin:/bin"},
		{"Java", "app", keystoresTrust, "2"},
		{"nothing for what the image lacks", "root", `find /home /root /run/glovebox /usr/local/sbin -name '*nssdb' -o -name runc -o -name '*.json'`, ""},
	} {
		t.Run(row.name, func(t *testing.T) { g.want(t, row.user, row.script, row.want) })
	}

	t.Run("connections after a restore", func(t *testing.T) {
		fetch := func(g guestShell, name string) {
			g.run(t, "app", `(wget -qO- http://held.example.com/ || :; echo end) >`+name+` 2>&1 &`)
			awaitRequest(t, h, arrived)
		}
		outcome := func(name string) string {
			return `until grep -q end ` + name + `; do sleep 0.1; done; grep -o 'reset\|released' ` + name
		}
		const localCarriesOn = `echo $$ >in; until grep -qx $$ out; do sleep 0.1; done`
		g.run(t, "app", `mkfifo in; nc -l -p 9000 -e cat >/dev/null 2>&1 &
			until grep -q :2328 /proc/net/tcp /proc/net/tcp6; do sleep 0.1; done
			nc 127.0.0.1 9000 <>in >out 2>&1 &
			`+localCarriesOn)
		fetch(g, "first")
		fork := g.fork()
		fork.want(t, "app", outcome("first")+";"+localCarriesOn, "reset")

		fetch(fork, "second")
		h.MustRun("session", "pause", fork.id)
		h.MustRun("session", "resume", fork.id)
		fork.want(t, "app", outcome("second")+";"+localCarriesOn, "reset")
		h.MustRun("session", "kill", fork.id)

		// The source's connection must outlive the probe, which the kernel counts.
		g.run(t, "app", `until busybox awk '/^TcpExt/ { for (i = 2; i <= NF; i++) if (name[i] == "TCPSYNChallenge") exit !$i; else name[i] = $i }' /proc/net/netstat; do sleep 0.1; done`)
		close(release)
		g.want(t, "app", outcome("first"), "released")
	})
	h.MustRun("session", "kill", g.id)

	t.Run("programs installed later, and a commit", func(t *testing.T) {
		g := createGuest(h, "--image", image, "--writable-root")
		g.want(t, "root", `touch /usr/lib/libnss3.so
			printf '#!/bin/sh\necho real $*\n' >/tmp/runc; busybox chmod +x /tmp/runc; cp /tmp/runc /usr/bin/
			until [ -s /run/glovebox/nssdb/cert9.db -a -e /usr/local/sbin/runc ]; do sleep 0.1; done
			/usr/local/sbin/runc --version; stat -c %u /home/app/.pki/nssdb/pkcs11.txt
			cd /etc/ssl/certs; ln -s glovebox.pem 0123abcd.0; cat ca-certificates.crt >/opt/copy.pem
			`+keystoresTrust, "real --version\n1234\n2")
		unsquashfs := g.commit(t)
		wantText(t, unsquashfs("-cat", "opt/copy.pem", "etc/ssl/certs/ca-certificates.crt"), "roots\nroots")
		if got := unsquashfs("-cat", "opt/java/openjdk/lib/security/cacerts", "srv/jdk/lib/security/cacerts"); got != emptyKeystore()+emptyKeystore() {
			t.Errorf("the keystores hold %q", got)
		}
		if left := slices.DeleteFunc(strings.Fields(unsquashfs("-l")), func(path string) bool {
			return !slices.ContainsFunc([]string{"glovebox", ".pki", "0123abcd", "sbin/runc", "var/tmp"}, func(s string) bool { return strings.Contains(path, s) })
		}); len(left) > 0 {
			t.Errorf("the image has %q", left)
		}
		h.MustRun("session", "kill", g.id)
	})
}

package e2e

import (
	"strings"
	"testing"

	"glovebox/images"
	"glovebox/test/harness"
)

// importCurl makes the image "curl", which has no shell and no trust store.
const importCurl = `
tar -ch /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') 2>/dev/null | docker import - curl >/dev/null`

// aptFetch ignores every variable, and reads the system's bundle.
const aptFetch = `/usr/lib/apt/apt-helper -qq download-file https://web.example.com/ /tmp/page && cat /tmp/page && rm /tmp/page`

// Its steps find no store, install the tools that make one, and rebuild and copy it.
const trustDockerfile = `FROM slim AS untouched
RUN ` + aptFetch + `
FROM slim
RUN dpkg --force-unsafe-io --unpack /debs/*.deb && rm $(ls /usr/share/ca-certificates/mozilla/* | tail -n +3) && \
	DEBIAN_FRONTEND=noninteractive dpkg --configure -a && ` + aptFetch + `
RUN update-ca-certificates --fresh && cp /etc/ssl/certs/ca-certificates.crt /opt/roots.pem && ` + aptFetch + `
USER 1234
RUN ` + aptFetch

func TestGuestContainersTrustTheGateway(t *testing.T) {
	slim := harness.LongImage(t, "slim")
	h := harness.New(t)
	web := h.ServeWorld(harness.Text("welcome\n"), "web.example.com")
	arrived := make(chan string, 1)
	h.ServeWorld(heldReplies(arrived, nil), "held.example.com")
	h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"))
	g := createGuest(h, "--image", images.Docker, "--memory", "1G", "--allow", "web.example.com", "--allow", "held.example.com")
	h.MustRun("session", "cp", slim, g.id+":/tmp/slim.tar")
	h.MustRun("session", "cp", h.WriteFile("Dockerfile", trustDockerfile), g.id+":")
	g.run(t, "root", `dockerd >/tmp/dockerd.log 2>&1 &
		until docker version >/dev/null 2>&1; do kill -0 $! || { cat /tmp/dockerd.log; exit 1; }; sleep 1; done`+importCurl)
	g.run(t, "user", "docker load -qi /tmp/slim.tar")

	const curl = " curl /usr/bin/curl -sS https://web.example.com/"
	for _, row := range []struct{ name, script, want string }{
		{"no shell, no bundle, read-only, not root", "docker run --rm --read-only --user 1234" + curl, "welcome"},
		{"with the guest's /dev and stores", "docker run --rm -v /dev:/dev:ro -v /etc/ssl:/etc/ssl:ro" + curl, "welcome"},
		{"its own variable, and its exit status", `docker run --rm -e PIP_CERT=mine slim sh -c 'echo $PIP_CERT; exit 7' || echo $?`, "mine\n7"},
		{"exec", `docker run -d --name idle slim sleep 1d >/dev/null
			docker exec idle sh -c 'grep -c BEGIN $NODE_EXTRA_CA_CERTS; ` + aptFetch + `'`, "1\nwelcome"},
		{"a container that has ended", `docker kill idle >/dev/null; docker wait idle; docker diff idle | grep -v '^C' || :
			docker start idle >/dev/null; docker exec idle sh -c '` + aptFetch + `'`, "137\nwelcome"},
	} {
		t.Run(row.name, func(t *testing.T) { g.want(t, "user", row.script, row.want) })
	}

	t.Run("build", func(t *testing.T) {
		before := len(web.Requests())
		g.run(t, "user", "docker buildx build --target untouched -t untouched .")
		g.run(t, "user", "docker buildx build -t built .")
		if got := len(web.Requests()) - before; got != 4 {
			t.Errorf("the steps made %d requests, want 4", got)
		}
		const layers = `layers() { docker inspect -f '{{.GraphDriver.Data.UpperDir}} {{.GraphDriver.Data.LowerDir}}' $1 | tr : ' '; }
			`
		g.want(t, "root", layers+`cd $(layers untouched | cut -d' ' -f1); find . ! -type d -o -path './etc/*' -o -path './usr/local/share/*'`, "")
		g.want(t, "root", layers+`all=$(layers built)
			find $all -iname '*glovebox*' -o -lname '*glovebox*'
			grep -rlF "$(sed -n 2p /run/glovebox/ca.crt)" $(for l in $all; do ls -d $l/etc $l/opt $l/usr/local 2>/dev/null || :; done) || :
			for l in $all; do cat $l/opt/roots.pem 2>/dev/null || :; done | grep -c BEGIN
			for l in $all; do ls -d $l/usr/local/share/ca-certificates 2>/dev/null || :; done | grep -q .
			docker inspect -f '{{len .Config.Env}}' built`, "2\n1")
	})

	t.Run("a connection after a fork", func(t *testing.T) {
		g.run(t, "user", "docker run -d --name held curl /usr/bin/curl -sS https://held.example.com/")
		awaitRequest(t, h, arrived)
		fork := g.fork()
		if got := fork.run(t, "user", "docker wait held; docker logs held"); !strings.Contains(got, "reset by peer") {
			t.Errorf("the container said: %s", got)
		}
		h.MustRun("session", "kill", fork.id)
	})
	h.MustRun("session", "kill", g.id)
}

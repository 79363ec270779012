package e2e

import (
	"slices"
	"strings"
	"testing"

	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

const browserFlags = ` --no-sandbox --disable-gpu --disable-background-networking --dump-dom https://web.example.com/ 2>/tmp/log.$$ | grep -o welcome || cat /tmp/log.$$`

// fetchWithJava also shows that Java prints nothing of its own.
func fetchWithJava(java string) string {
	return `echo 'class F { public static void main(String[] a) throws Exception {
		java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }' >~/F.java
		` + java + ` -XX:TieredStopAtLevel=1 ~/F.java https://web.example.com/`
}

func TestGuestPrivateTrustStores(t *testing.T) {
	archive := harness.LongImage(t, "clients")
	h := harness.New(t)
	h.ServeWorld(harness.Text("welcome\n"), "web.example.com")
	const parent = "<groupId>com.example</groupId><artifactId>parent</artifactId><version>1</version>"
	repository := h.ServeWorld(fixtureFiles{
		"/com/example/parent/1/parent-1.pom": []byte("<project><modelVersion>4.0.0</modelVersion>" + parent + "<packaging>pom</packaging></project>"),
	}, "maven.example.com")
	image := scratchImageName(t, h)
	h.MustRun("image", "import", archive, image)
	h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"))
	g := createGuest(h, "--image", image, "--memory", "2G", "--allow", "web.example.com", "--allow", "maven.example.com")

	for _, row := range []struct{ name, user, script string }{
		{"wget", "user", "wget -qO- https://web.example.com/"},
		{"Java", "other", fetchWithJava("java")},
		{"Java with its own store", "user", fetchWithJava("/opt/java/openjdk/bin/java")},
		{"Chromium", "user", "chromium --headless" + browserFlags},
		{"the headless shell", "other", "chromium-headless-shell" + browserFlags},
		{"the headless shell, with a database of its own by now", "other", "chromium-headless-shell" + browserFlags},
	} {
		t.Run(row.name, func(t *testing.T) { g.want(t, row.user, row.script, "welcome") })
	}
	t.Run("Maven", func(t *testing.T) {
		g.run(t, "user", `echo '<project><modelVersion>4.0.0</modelVersion><parent>`+parent+`</parent><artifactId>app</artifactId>
			<repositories><repository><id>central</id><url>https://maven.example.com</url></repository></repositories></project>' >pom.xml
			mvn -B -q validate`)
		if !slices.ContainsFunc(repository.Requests(), func(r sealed.Request) bool { return r.TLS && strings.HasSuffix(r.URI, ".pom") }) {
			t.Errorf("the repository got %+v", repository.Requests())
		}
	})
	h.MustRun("session", "kill", g.id)
}

func TestGuestTrustStoresInstalledLater(t *testing.T) {
	archive := harness.LongImage(t, "clients-later")
	h := harness.New(t)
	h.ServeWorld(harness.Text("welcome\n"), "web.example.com")
	image := scratchImageName(t, h)
	h.MustRun("image", "import", archive, image)
	h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"))
	g := createGuest(h, "--image", image, "--writable-root", "--memory", "2G", "--allow", "web.example.com")

	// It takes longer than one step may.
	g.run(t, "root", `(DEBIAN_FRONTEND=noninteractive dpkg --force-unsafe-io -i /debs/*.deb && rm -r /debs && useradd -m later; echo "status $?") >/tmp/install 2>&1 &`)
	for range 30 {
		if g.run(t, "root", `timeout 100 sh -c 'until grep ^status /tmp/install; do sleep 2; done' || :`) != "" {
			break
		}
	}
	g.want(t, "root", `grep '^status 0' /tmp/install || tail /tmp/install`, "status 0")
	g.want(t, "user", fetchWithJava("java"), "welcome")
	for _, user := range []string{"user", "later"} {
		g.want(t, user, "chromium-headless-shell"+browserFlags, "welcome")
	}
	g.run(t, "root", `rm -r /usr/lib/chromium /usr/lib/jvm /usr/lib/x86_64-linux-gnu/libLLVM* /usr/share/doc`)
	unsquashfs := g.commit(t)
	stores := unsquashfs("-cat", "etc/ssl/certs/java/cacerts", "home/later/.pki/nssdb/pkcs11.txt")
	if !strings.Contains(stores, "debian:") || strings.Contains(stores, "Glovebox") || strings.Contains(unsquashfs("-l"), "glovebox") {
		t.Error("the committed image has the gateway's CA, or has lost Debian's")
	}
	h.MustRun("session", "kill", g.id)
}

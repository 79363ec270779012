package machine

import (
	"os"
	"path/filepath"
	"testing"

	"glovebox/guest-agent/internal/agenttest"
)

// The image keeps its bundle and its home directories behind links, as Fedora's do.
func TestLayerFollowsTheImagesLinks(t *testing.T) {
	m := &Machine{stage: t.TempDir()}
	image, layer := m.stage+"/image", m.stage+"/layer"
	for _, dir := range []string{layer, m.stage + "/identity", image + "/etc/pki/tls/certs", image + "/etc/ssl"} {
		agenttest.Check(t, os.MkdirAll(dir, 0o750))
	}
	for link, target := range map[string]string{
		"/etc/ssl/certs": "../pki/tls/certs", "/etc/pki/tls/certs/ca-bundle.crt": "/roots",
		"/home": "../../var/home", "/etc/resolv.conf": "/nowhere", "/etc/ssl/cert.pem": "cert.pem",
	} {
		agenttest.Check(t, os.Symlink(target, image+link))
	}
	agenttest.Check(t, os.WriteFile(image+"/roots", []byte("ROOTS"), 0o644))
	agenttest.Check(t, m.generateLayer())

	for _, link := range []string{"/etc/ssl/certs", "/home"} {
		if _, err := os.Lstat(layer + link); err == nil {
			t.Errorf("the layer hides the link %s", link)
		}
	}
	for _, path := range []string{"/var/home", "/workspace", "/etc/passwd", "/etc/resolv.conf"} {
		if !exists(layer + path) {
			t.Errorf("the layer lacks %s", path)
		}
	}
	if info, err := os.Stat(layer + "/etc/pki"); err != nil || info.Mode().Perm() != 0o750 {
		t.Errorf("a directory lost the image's mode: %v, %v", info, err)
	}

	// Setting the kernel's hostname is left to the tests in a guest.
	m.identity.hostname = defaultHostname
	for _, ca := range []string{"A LONG CA\n", "CA\n", "CA\n", ""} {
		agenttest.Check(t, m.SetIdentity("", []byte(ca)))
		for _, name := range []string{"ca-certificates.crt", "ca-bundle.crt"} {
			target, _ := os.Readlink(layer + "/etc/pki/tls/certs/" + name)
			if got, err := os.ReadFile(m.stage + "/identity/" + filepath.Base(target)); string(got) != "ROOTS\n"+ca {
				t.Errorf("%s holds %q, %v", name, got, err)
			}
		}
	}
}

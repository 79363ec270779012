// Package imagetest builds container images for tests, and serves them from a
// registry on loopback.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// The registry's one login.
const (
	Username = "alice"
	Password = "registry-password-for-tests"
)

// Entry is one member of a layer.
type Entry struct {
	tar.Header
	Body string
}

// File is a regular file that anyone can read.
func File(name, body string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, body}
}

// Dir is a directory.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// With sets an entry's mode and owner.
func (e Entry) With(mode int64, uid, gid int) Entry {
	e.Mode, e.Uid, e.Gid = mode, uid, gid
	return e
}

// Xattr sets an entry's one extended attribute.
func (e Entry) Xattr(name, value string) Entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
	return e
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tar returns the entries as a layer.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		e.Size = int64(len(e.Body))
		check(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Body)
		check(t, err)
	}
	check(t, w.Close())
	return b.Bytes()
}

// Image returns a Linux image for an architecture.
func Image(t testing.TB, arch string, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	check(t, err)
	for _, data := range layers {
		l, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, tarball.WithCompressedCaching)
		check(t, err)
		image, err = mutate.AppendLayers(image, l)
		check(t, err)
	}
	return image
}

// DockerArchive returns the images, by tag, in the format of `docker save`.
func DockerArchive(t testing.TB, images map[string]v1.Image) []byte {
	t.Helper()
	refs := map[name.Reference]v1.Image{}
	for tag, image := range images {
		ref, err := name.NewTag(tag)
		check(t, err)
		refs[ref] = image
	}
	var b bytes.Buffer
	check(t, tarball.MultiRefWrite(refs, &b))
	return b.Bytes()
}

// Layout returns the directory of an OCI layout that holds the image under a tag.
func Layout(t testing.TB, tag string, image v1.Image) string {
	t.Helper()
	dir, err := layout.Write(t.TempDir(), empty.Index)
	check(t, err)
	check(t, dir.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	return string(dir)
}

// TarFolder returns a directory as tar.
func TarFolder(t testing.TB, dir string) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	check(t, w.AddFS(os.DirFS(dir)))
	check(t, w.Close())
	return b.Bytes()
}

// Registry serves images to those who log in.
type Registry struct {
	// Handler serves the same images anywhere else.
	http.Handler
	// Host is its address and port.
	Host string
}

// NewRegistry starts a registry for the length of a test. intercept, if not
// nil, sees each request first, and returns true if it has answered.
func NewRegistry(t testing.TB, intercept func(http.ResponseWriter, *http.Request) bool) Registry {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept != nil && intercept(w, r) {
			return
		}
		if user, password, _ := r.BasicAuth(); user != Username || password != Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return Registry{server.Config.Handler, strings.TrimPrefix(server.URL, "http://")}
}

// Push stores an image or an index as repository:tag, and returns its reference.
func (r Registry) Push(t testing.TB, tag string, image remote.Taggable) string {
	t.Helper()
	ref, err := name.ParseReference(r.Host + "/" + tag)
	check(t, err)
	check(t, remote.Push(ref, image, remote.WithAuth(&authn.Basic{Username: Username, Password: Password})))
	return r.Host + "/" + tag
}

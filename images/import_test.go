package images

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/klauspost/compress/zstd"

	"glovebox/images/internal/check"
	"glovebox/images/oci"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

var login = authn.AuthConfig{Username: imagetest.Username, Password: imagetest.Password}

func gzipped(data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(data)
	w.Close()
	return b.Bytes()
}

func zstded(data []byte) []byte {
	w, _ := zstd.NewWriter(nil)
	return w.EncodeAll(data, nil)
}

func appImage(t testing.TB, arch string) v1.Image {
	return imagetest.Image(t, arch, v1.Config{User: "app:app", WorkingDir: "srv/", Env: []string{"A=b=c", "junk", "EMPTY="}},
		imagetest.Tar(t, file("old", "1"), file("arch", arch)), imagetest.Tar(t, file(".wh.old", "")))
}

func platforms(t testing.TB, archs ...string) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, arch := range archs {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: appImage(t, arch), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	return index
}

func TestEverySourceGivesTheSameImage(t *testing.T) {
	s, app, reg := newStore(t), appImage(t, "amd64"), imagetest.NewRegistry(t, nil)
	var steps []string
	ref := reg.Push(t, "team/app:1", platforms(t, "arm64", "amd64"))
	want, err := s.Pull(t.Context(), Remote{Reference: ref, Credentials: login}, Options{Progress: func(p Progress) { steps = append(steps, p.Step) }})
	must.Do(t, err)
	if want.Name != ref || want.User != "app:app" || want.WorkDir != "/srv" || !slices.Equal(want.Env, []string{"A=b=c", "EMPTY="}) {
		t.Errorf("got %+v", want)
	}
	if got := check.Listing(t, want.Path); len(got) != 1 || check.Command(t, "sqfscat", want.Path, "arch") != "amd64" {
		t.Errorf("the root holds %q", got)
	}
	if !slices.Contains(steps, "downloading layer 2 of 2") || !slices.Contains(steps, "storing layer 1 of 2") {
		t.Errorf("progress was %q", steps)
	}
	saved := imagetest.DockerArchive(t, map[string]v1.Image{"example.com/app:1": app})
	laidOut := imagetest.TarFolder(t, imagetest.Layout(t, "example.com/app:1", app))
	for name, archive := range map[string][]byte{"docker": saved, "gzip": gzipped(saved), "oci": laidOut, "zstd": zstded(laidOut)} {
		got, err := s.Import(t.Context(), bytes.NewReader(archive), "", Options{})
		if err != nil || got.Digest != want.Digest || got.Name != "example.com/app:1" {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if roots, _ := filepath.Glob(s.path("roots", "*.squashfs")); len(roots) != 1 {
		t.Errorf("one image is stored as %q", roots)
	}
}

// Docker before 25 saves plain layers, and links one that repeats.
func legacyArchive(t testing.TB, claimed, actual []byte) []byte {
	config := fmt.Sprintf(`{"os":"linux","architecture":"amd64","rootfs":{"diff_ids":["sha256:%s","sha256:%[1]s"]}}`, hashBytes(claimed))
	name := hashBytes([]byte(config)) + ".json"
	return imagetest.Tar(t, file("one/layer.tar", string(actual)), symlink("two/layer.tar", "../one/layer.tar"), file(name, config),
		file("manifest.json", "\xef\xbb\xbf"+`[{"Config":"`+name+`","Layers":["one/layer.tar","two/layer.tar"]}]`+"\r\n"))
}

func TestArchiveShapes(t *testing.T) {
	s, layer := newStore(t), imagetest.Tar(t, file("a", "1"))
	for _, shipped := range [][]byte{layer, zstded(layer)} {
		_, err := s.Import(t.Context(), bytes.NewReader(legacyArchive(t, layer, shipped)), "", Options{Name: "legacy"})
		must.Do(t, err)
	}
	_, err := s.Import(t.Context(), bytes.NewReader(legacyArchive(t, layer, layer)), "", Options{})
	check.WantError(t, err, ErrInvalid, "give it a name")

	two := imagetest.DockerArchive(t, map[string]v1.Image{"example.com/a:latest": imageOf(t, entries{file("f", "a")}), "example.com/b:latest": imageOf(t, entries{file("f", "b")})})
	_, err = s.Import(t.Context(), bytes.NewReader(two), "", Options{})
	check.WantError(t, err, ErrInvalid, "--tag")
	_, err = s.Import(t.Context(), bytes.NewReader(two), "c", Options{})
	check.WantError(t, err, ErrInvalid, "example.com/a:latest, example.com/b:latest")
	b, err := s.Import(t.Context(), bytes.NewReader(two), "example.com/b", Options{})
	must.Do(t, err)
	if got := check.Command(t, "sqfscat", b.Path, "f"); got != "b" {
		t.Errorf("chose image %q", got)
	}
}

func TestBadArchivesStoreNothing(t *testing.T) {
	app, layer := appImage(t, "amd64"), imagetest.Tar(t, file("a", "1"))
	saved := imagetest.DockerArchive(t, map[string]v1.Image{"example.com/app:1": app})
	manifest, err := app.Manifest()
	must.Do(t, err)
	tampered := func(d v1.Descriptor, change func(path string, data []byte) error) []byte {
		folder := imagetest.Layout(t, "app", app)
		path := filepath.Join(folder, "blobs/sha256", d.Digest.Hex)
		data, err := os.ReadFile(path)
		must.Do(t, errors.Join(err, change(path, data)))
		return imagetest.TarFolder(t, folder)
	}
	flip := func(path string, data []byte) error {
		data[len(data)/2]++
		return os.WriteFile(path, data, 0o600)
	}
	for name, c := range map[string]struct {
		archive []byte
		limits  Limits
		kind    error
		text    string
	}{
		"architecture":   {imagetest.DockerArchive(t, map[string]v1.Image{"example.com/app:1": appImage(t, "arm64")}), Limits{}, ErrInvalid, `wrong architecture: the image is for "linux/arm64"`},
		"layer digest":   {tampered(manifest.Layers[1], flip), Limits{}, ErrInvalid, "layer 2: bad digest"},
		"config digest":  {tampered(manifest.Config, flip), Limits{}, ErrInvalid, "bad digest: the configuration"},
		"content digest": {legacyArchive(t, layer, imagetest.Tar(t, file("a", "2"))), Limits{}, ErrInvalid, "layer 1: bad digest"},
		"missing layer":  {tampered(manifest.Layers[0], func(path string, _ []byte) error { return os.Remove(path) }), Limits{}, ErrInvalid, "incomplete"},
		"large layer":    {saved, Limits{LayerBytes: 50}, ErrTooLarge, "layer 1 is"},
		"archive bomb":   {gzipped(make([]byte, 4<<20)), Limits{UnpackedBytes: 1 << 20}, ErrTooLarge, "larger than 1.0 MiB"},
		"cut gzip":       {gzipped(saved)[:200], Limits{}, ErrInvalid, "damaged"},
		"cut tar":        {saved[:700], Limits{}, ErrInvalid, ""},
		"docker export":  {layer, Limits{}, ErrInvalid, "docker save"},
		"Dockerfile":     {[]byte("# syntax=x\r\nARG V\r\nfrom base\r\n"), Limits{}, ErrInvalid, "glovebox image build -t NAME DIR"},
		"nothing":        {nil, Limits{}, ErrInvalid, "docker save"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			_, err := s.Import(t.Context(), bytes.NewReader(c.archive), "", Options{Name: "app", Limits: c.limits})
			check.WantError(t, err, c.kind, c.text)
			wantNothingStored(t, s)
		})
	}
}

func TestInterruptedImportStoresNothing(t *testing.T) {
	s := newStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	saved := imagetest.DockerArchive(t, map[string]v1.Image{"example.com/app:1": appImage(t, "amd64")})
	_, err := s.Import(ctx, bytes.NewReader(saved), "", Options{Progress: func(p Progress) {
		if strings.HasPrefix(p.Step, "storing") {
			cancel()
		}
	}})
	check.WantError(t, err, context.Canceled, "nothing stored")
	wantNothingStored(t, s)
}

func TestBadPullsStoreNothing(t *testing.T) {
	app := appImage(t, "amd64")
	manifest, err := app.Manifest()
	must.Do(t, err)
	var serve atomic.Pointer[[]byte]
	var fetched atomic.Int32
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex) {
			return false
		}
		fetched.Add(1)
		body := serve.Load()
		if body != nil {
			_, _ = w.Write(*body)
		}
		return body != nil
	})
	ref, s := reg.Push(t, "app:1", app), newStore(t)
	pull := func(r Remote, limits Limits, kind error, text string) {
		t.Helper()
		_, err := s.Pull(t.Context(), r, Options{Limits: limits})
		check.WantError(t, err, kind, text)
		wantNothingStored(t, s)
	}
	// The host's own login is there for the taking, and is not taken.
	config := t.TempDir()
	t.Setenv("DOCKER_CONFIG", config)
	must.Do(t, os.WriteFile(filepath.Join(config, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"username":%q,"password":%q}}}`, reg.Host, login.Username, login.Password), 0o600))
	if got, err := oci.DockerCredentials(t.Context(), ref); err != nil || got.Password != login.Password {
		t.Errorf("the Docker login was not found: %v", err)
	}
	pull(Remote{Reference: ref}, Limits{}, fs.ErrPermission, "docker login "+reg.Host)
	pull(Remote{Reference: ref, Credentials: authn.AuthConfig{Username: "alice", Password: "wrong"}}, Limits{}, fs.ErrPermission, "refused access")
	pull(Remote{Reference: ref + "x", Credentials: login}, Limits{}, ErrNotFound, "no such image")
	pull(Remote{Reference: "https://" + ref}, Limits{}, ErrInvalid, "without a scheme")
	pull(Remote{Reference: reg.Push(t, "other:1", platforms(t, "arm64", "s390x")), Credentials: login}, Limits{}, ErrInvalid, "linux/arm64, linux/s390x")
	pull(Remote{Reference: ref, Credentials: login}, Limits{LayerBytes: 50}, ErrTooLarge, "layer 1 is")
	if fetched.Load() != 0 {
		t.Error("a layer was fetched for an image that was already refused")
	}
	for _, size := range []int64{manifest.Layers[0].Size, 1 << 20} {
		serve.Store(new(make([]byte, size)))
		pull(Remote{Reference: ref, Credentials: login}, Limits{}, ErrInvalid, "bad digest")
	}
}

func TestEveryDialIsChecked(t *testing.T) {
	var reached atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer other.Close()
	// By name, since the library has a check of its own on literal addresses.
	elsewhere := strings.Replace(other.URL, "127.0.0.1", "localhost", 1)
	for name, divert := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"redirect": func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, "/manifests/") {
				return false
			}
			http.Redirect(w, r, elsewhere, http.StatusTemporaryRedirect)
			return true
		},
		"token server": func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="%s/token"`, elsewhere))
			w.WriteHeader(http.StatusUnauthorized)
			return true
		},
	} {
		t.Run(name, func(t *testing.T) {
			var diverted atomic.Bool
			reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
				answered := divert(w, r)
				diverted.Store(answered)
				return answered
			})
			remote := Remote{Reference: reg.Host + "/app:1", Credentials: login}
			before := reached.Load()
			if _, err := newStore(t).Pull(t.Context(), remote, Options{}); reached.Load() == before {
				t.Fatalf("without a check, the other server is not reached either: %v", err)
			}
			before = reached.Load()
			diverted.Store(false)
			remote.CheckAddress = func(netip.Addr) error {
				if diverted.Load() {
					return errors.New("not that one")
				}
				return nil
			}
			_, err := newStore(t).Pull(t.Context(), remote, Options{})
			check.WantError(t, err, fs.ErrPermission, "not that one")
			if reached.Load() != before {
				t.Error("the refused server was reached")
			}
		})
	}
}

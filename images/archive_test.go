package images

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"

	"glovebox/images/internal/check"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

// twoPlatformArchive is what Docker saves from containerd's image store: an index
// of both platforms under the full name, and a manifest.json that has only the
// listed ones, under the short name. Without saved, amd64's layers are left out.
func twoPlatformArchive(t *testing.T, saved bool, listed ...string) []byte {
	folder, err := ocilayout.Write(t.TempDir(), empty.Index)
	must.Do(t, err)
	for name, archs := range map[string][]string{"app": {"arm64", "amd64"}, "other": {"arm64"}} {
		must.Do(t, folder.AppendIndex(platforms(t, archs...), ocilayout.WithAnnotations(map[string]string{
			"io.containerd.image.name": "docker.io/library/" + name + ":1", "org.opencontainers.image.ref.name": "1",
		})))
	}
	type dockerManifest struct {
		Config           string
		RepoTags, Layers []string
	}
	var all []dockerManifest
	for _, arch := range listed {
		m, err := appImage(t, arch).Manifest()
		must.Do(t, err)
		all = append(all, dockerManifest{"blobs/sha256/" + m.Config.Digest.Hex, []string{"app:1"},
			[]string{"blobs/sha256/" + m.Layers[0].Digest.Hex, "blobs/sha256/" + m.Layers[1].Digest.Hex}})
	}
	if !saved {
		m, err := appImage(t, "amd64").Manifest()
		must.Do(t, err)
		must.Do(t, folder.RemoveBlob(m.Layers[0].Digest))
	}
	data, err := json.Marshal(all)
	must.Do(t, err)
	must.Do(t, os.WriteFile(filepath.Join(string(folder), "manifest.json"), data, 0o600))
	return imagetest.TarFolder(t, string(folder))
}

func TestTwoPlatformArchiveFromAnARMMachine(t *testing.T) {
	s := newStore(t)
	for _, listed := range [][]string{{"arm64"}, {"arm64", "amd64"}} {
		for _, tag := range []string{"", "app:1"} {
			got, err := s.Import(t.Context(), bytes.NewReader(twoPlatformArchive(t, true, listed...)), tag, Options{})
			must.Do(t, err)
			if arch := check.Command(t, "sqfscat", got.Path, "arch"); arch != "amd64" || got.Name != "app:1" {
				t.Errorf("with %q listed and the tag %q, got %s for %s", listed, tag, got.Name, arch)
			}
		}
	}
	_, err := s.Import(t.Context(), bytes.NewReader(twoPlatformArchive(t, false, "arm64")), "", Options{})
	check.WantError(t, err, ErrInvalid, `wrong architecture: the image is for "linux/arm64"`)
}

package images

import (
	"bytes"
	"io/fs"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

var (
	file    = imagetest.File
	dir     = imagetest.Dir
	symlink = imagetest.Symlink
	link    = imagetest.Link
)

type entries = []imagetest.Entry

func newStore(t testing.TB) *Store {
	t.Helper()
	must.BeRoot(t)
	s, err := Open(filepath.Join(t.TempDir(), "assets"))
	must.Do(t, err)
	return s
}

func imageOf(t testing.TB, layers ...entries) v1.Image {
	var data [][]byte
	for _, l := range layers {
		data = append(data, imagetest.Tar(t, l...))
	}
	return imagetest.Image(t, "amd64", v1.Config{}, data...)
}

func importImage(t testing.TB, s *Store, image v1.Image, o Options) (Image, error) {
	return s.Import(t.Context(), bytes.NewReader(imagetest.DockerArchive(t, map[string]v1.Image{"example.com/app:1": image})), "", o)
}

// wantNothingStored fails if the store has any image, or any leftover of one.
func wantNothingStored(t testing.TB, s *Store) {
	t.Helper()
	for _, sub := range []string{"names", "roots", "work"} {
		_ = filepath.WalkDir(s.path(sub), func(path string, d fs.DirEntry, err error) error {
			if err == nil && path != s.path(sub) && (!d.IsDir() || sub == "work") {
				t.Errorf("%s was left behind", path)
			}
			return nil
		})
	}
}

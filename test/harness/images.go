package harness

import (
	"os"
	"path/filepath"
	"testing"
)

// LongImage returns the `docker save` archive of a recipe in test/images. Outside
// the long tests it skips t.
func LongImage(t testing.TB, name string) string {
	t.Helper()
	return LongFile(t, "images/"+name+".tar")
}

// LongFile is LongImage for anything that `make test-images` leaves in .cache.
func LongFile(t testing.TB, name string) string {
	t.Helper()
	Long(t, "runs large programs for minutes")
	root, err := repository()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(root, ".cache", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make test-images`", err)
	}
	return path
}

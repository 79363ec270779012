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
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		t.Skip("runs large programs for minutes; set GLOVEBOX_TEST_LONG=1")
	}
	assets, err := assetsDir()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(assets, "..", "images", name+".tar")
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make test-images`", err)
	}
	return path
}

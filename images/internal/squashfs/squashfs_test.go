package squashfs

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/images/internal/check"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

// An image's digest covers these bytes, so the clock must leave no mark in them.
// The link's length moves the root's inode across the end of a metadata block.
func TestRootFolderHasNoTime(t *testing.T) {
	for length := 4030; length < 4060; length++ {
		root := filepath.Join(t.TempDir(), "root")
		must.Do(t, Make(t.Context(), root, func(w io.Writer) error {
			_, err := w.Write(imagetest.Tar(t, imagetest.Symlink("a", strings.Repeat("a", 4090)), imagetest.Symlink("b", strings.Repeat("b", length))))
			return err
		}))
		lines := strings.Split(strings.TrimSpace(check.Command(t, "unsquashfs", "-UTC", "-ll", root)), "\n")
		if len(lines) != 3 || !strings.Contains(lines[0], "1970-01-01 00:00") || !strings.Contains(lines[2], fmt.Sprint(" ", length, " ")) {
			t.Fatalf("with a link of %d bytes the root holds %.100q", length, lines)
		}
	}
}

func TestFilesThatDifferInTheirLastZerosKeepTheirSizes(t *testing.T) {
	block := strings.Repeat("x", 128<<10)
	files := map[string]string{"short": block + strings.Repeat("\x00", 10), "long": block + strings.Repeat("\x00", 4096)}
	root := filepath.Join(t.TempDir(), "root")
	must.Do(t, Make(t.Context(), root, func(w io.Writer) error {
		_, err := w.Write(imagetest.Tar(t, imagetest.File("short", files["short"]), imagetest.File("long", files["long"])))
		return err
	}))
	for name, want := range files {
		if got := check.Command(t, "sqfscat", root, name); got != want {
			t.Errorf("%s has %d bytes, want %d", name, len(got), len(want))
		}
	}
}

package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"glovebox/images/internal/check"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

// A version 2 capability set with cap_net_raw, whose bytes include NULs.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

func TestSquashfsKeepsMetadata(t *testing.T) {
	long := strings.Repeat("long-name-", 20)
	dated := file("dated", "d")
	dated.ModTime = time.Unix(1_700_000_000, 0)
	image, err := importImage(t, newStore(t), imageOf(t,
		entries{
			dir("home").With(0o700, 5, 5), file("bin/su", "su").With(0o4755, 0, 0), link("bin/su2", "bin/su"), dated,
			file("bin/ping", "ping").With(0o755, 0, 0).Xattr("security.capability", netRaw),
			dir("tmp").With(0o1777, 0, 0).Xattr("trusted.overlay.opaque", "y"),
			{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo", Mode: 0o600}},
		},
		entries{
			dir("home").With(0o750, 1000, 1001), file("home/é", "mine").With(0o600, 3_000_000_000, 70_000).Xattr("user.note", "a\nb"),
			file(long, "long"), link("z", long), symlink("s", "/"+long), link("s2", "s"), link("bin/su3", "bin/su"),
		}), Options{})
	must.Do(t, err)
	want := []string{
		"drwxr-xr-x 0/0 /bin", "-rwxr-xr-x 0/0 /bin/ping", "-rwsr-xr-x 0/0 /bin/su", "-rwsr-xr-x 0/0 /bin/su2", "-rwsr-xr-x 0/0 /bin/su3",
		"-rw-r--r-- 0/0 /dated", "prw------- 0/0 /fifo", "drwxr-x--- 1000/1001 /home", "-rw------- 3000000000/70000 /home/é",
		"-rw-r--r-- 0/0 /" + long, "lrwxrwxrwx 0/0 /s -> /" + long, "lrwxrwxrwx 0/0 /s2 -> /" + long, "drwxrwxrwt 0/0 /tmp", "-rw-r--r-- 0/0 /z",
	}
	got := check.Listing(t, image.Path)
	for i := range got {
		// unsquashfs prints an id as a signed number.
		got[i] = strings.Replace(got[i], "-1294967296/", "3000000000/", 1)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if got := check.Command(t, "sqfscat", image.Path, "z"); got != "long" {
		t.Errorf("z holds %q", got)
	}
	if os.Geteuid() != 0 {
		t.Skip("only root can unpack a file capability")
	}
	out := filepath.Join(t.TempDir(), "root")
	check.Command(t, "unsquashfs", "-d", out, image.Path)
	for _, c := range [][3]string{{"bin/ping", "security.capability", netRaw}, {"home/é", "user.note", "a\nb"}, {"tmp", "trusted.overlay.opaque", ""}} {
		buf := make([]byte, 64)
		n, _ := unix.Getxattr(filepath.Join(out, c[0]), c[1], buf)
		if got := string(buf[:max(n, 0)]); got != c[2] {
			t.Errorf("%s of %s is %q, want %q", c[1], c[0], got, c[2])
		}
	}
	var su, when unix.Stat_t
	must.Do(t, errors.Join(unix.Stat(filepath.Join(out, "bin/su"), &su), unix.Stat(filepath.Join(out, "dated"), &when)))
	if su.Nlink != 3 || when.Mtim.Sec != 1_700_000_000 {
		t.Errorf("su has %d links, and dated the time %d", su.Nlink, when.Mtim.Sec)
	}
}

// Tar has several ways to spell a long or odd name, and mksquashfs must read
// the one that it is given exactly.
func TestOddNamesSurvive(t *testing.T) {
	var layer entries
	for i, length := range []int{1, 93, 94, 95, 96, 97, 98, 99, 100, 101, 155, 250, 511, 512, 513, 3000} {
		for j, odd := range []string{"x", "é", " ", "\n", "\xff", "=", "\\", "*"} {
			stem := []byte(odd + strings.Repeat("n", length-1))
			for at := 120; at < len(stem)-1; at += 120 {
				stem[at] = '/'
			}
			name := fmt.Sprintf("%s%x%d", stem, i, j)
			layer = append(layer, file(name+"f", name), link(name+"h", name+"f"), file(name+"x", name).Xattr("user.a", "b"), link(name+"y", name+"x"),
				symlink(name+"a", "/"+name), symlink(name+"r", "../"+name), symlink(name+"d", "./"+name+"/"))
		}
	}
	image, err := importImage(t, newStore(t), imageOf(t, layer), Options{})
	must.Do(t, err)
	out := filepath.Join(t.TempDir(), "root")
	check.Command(t, "unsquashfs", "-no-xattrs", "-d", out, image.Path)
	for _, e := range layer {
		if e.Typeflag == tar.TypeSymlink {
			if got, err := os.Readlink(filepath.Join(out, e.Name)); got != e.Linkname {
				t.Fatalf("a link to %q leads to %q, %v", e.Linkname, got, err)
			}
		} else if got, err := os.ReadFile(filepath.Join(out, e.Name)); string(got) != e.Name[:len(e.Name)-1] {
			t.Fatalf("%q holds %q, %v", e.Name, got, err)
		}
	}
}

func TestEscapesChangeNothingOnTheHost(t *testing.T) {
	s, victim := newStore(t), t.TempDir()
	secret := filepath.Join(victim, "secret")
	must.Do(t, os.WriteFile(secret, []byte("the host's"), 0o600))
	up := strings.Repeat("../", 12)
	hostile := entries{
		file(up+victim+"/dropped", "x"), file(secret, "replaced"), symlink("out", victim), file("out/through", "x"),
		symlink("rel", up+victim), file("rel/.wh.secret", ""), link("copy", up+secret),
	}
	image, err := importImage(t, s, imageOf(t, hostile), Options{})
	must.Do(t, err)
	committed, err := s.Commit(t.Context(), bytes.NewReader(imagetest.Tar(t, hostile...)), image.Digest, Options{Name: "committed"})
	must.Do(t, err)
	for _, root := range []string{image.Path, committed.Path} {
		if got := check.Command(t, "sqfscat", root, "copy"); got != "replaced" {
			t.Errorf("the link reads %q, want the image's own file", got)
		}
	}
	left, _ := os.ReadDir(victim)
	if data, _ := os.ReadFile(secret); len(left) != 1 || string(data) != "the host's" {
		t.Errorf("the host's directory holds %v, and its file %q", left, data)
	}
}

func TestCommit(t *testing.T) {
	s := newStore(t)
	parent := addTestImage(t, s, Shared, "parent", "p")
	must.Do(t, s.Hold(parent.Digest, "session"))
	addTestImage(t, s, Shared, "parent", "the name has moved on")
	root := imagetest.Tar(t, file("a", "1"), file(".wh.a", "a file like any other"))
	image, err := s.Commit(t.Context(), bytes.NewReader(root), parent.Digest, Options{Tenant: "acme", Name: "child"})
	must.Do(t, err)
	if image.User != parent.User || image.User == "" || len(check.Listing(t, image.Path)) != 2 {
		t.Errorf("got %+v with %q", image, check.Listing(t, image.Path))
	}
	dropped := io.MultiReader(bytes.NewReader(root[:1024]), iotest.ErrReader(fs.ErrClosed))
	_, err = s.Commit(t.Context(), dropped, parent.Digest, Options{Name: "dropped"})
	check.WantError(t, err, fs.ErrClosed, "")
	_, err = s.Commit(t.Context(), rand.NewChaCha8([32]byte{}), parent.Digest, Options{Name: "endless", Limits: Limits{UnpackedBytes: 1 << 20}})
	check.WantError(t, err, ErrTooLarge, "1.0 MiB")
	if all, _ := s.List(Shared); len(all) != 1 {
		t.Errorf("a failed commit was stored: %v", all)
	}
}

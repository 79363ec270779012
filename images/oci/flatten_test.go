package oci

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"path/filepath"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"glovebox/images/internal/check"
	"glovebox/images/internal/failure"
	"glovebox/images/internal/squashfs"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

var file, dir, symlink, link = imagetest.File, imagetest.Dir, imagetest.Symlink, imagetest.Link

type entries = []imagetest.Entry

func optionsWith(l Limits) Options {
	return Options{Job: Job{Limits: Limits{1 << 30, cmp.Or(l.UnpackedBytes, 1<<30), cmp.Or(l.Entries, 1<<20)}}}
}

func flattenBytes(t testing.TB, limits Limits, layers ...[]byte) ([]byte, error) {
	var stack []layer
	for _, data := range layers {
		stack = append(stack, layer{data: section(data)})
	}
	var out bytes.Buffer
	err := flatten(t.Context(), stack, optionsWith(limits), &out)
	return out.Bytes(), err
}

// canonical checks all that mksquashfs is promised, and describes each path.
func canonical(t testing.TB, stream []byte) map[string]string {
	t.Helper()
	got := map[string]string{}
	for r := tar.NewReader(bytes.NewReader(stream)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return got
		}
		must.Do(t, err)
		_, repeated := got[h.Name]
		if parent := path.Dir(h.Name); repeated || path.Clean("/" + h.Name)[1:] != h.Name || h.Name == "" || parent != "." && got[parent] != "dir" {
			t.Fatalf("%q is repeated, unclean, or before its directory", h.Name)
		}
		body, err := io.ReadAll(r)
		must.Do(t, err)
		switch h.Typeflag {
		case tar.TypeDir:
			got[h.Name] = "dir"
		case tar.TypeReg:
			got[h.Name] = "=" + string(body)
		case tar.TypeSymlink:
			got[h.Name] = "->" + h.Linkname
		case tar.TypeFifo:
			got[h.Name] = "fifo"
		case tar.TypeLink:
			if got[h.Name] = got[h.Linkname]; got[h.Name] == "" || got[h.Name] == "dir" {
				t.Fatalf("%q links to %q, which is not an earlier file", h.Name, h.Linkname)
			}
		default:
			t.Fatalf("%q has type %q", h.Name, h.Typeflag)
		}
	}
}

func TestLayersStack(t *testing.T) {
	type tree = map[string]string
	device := imagetest.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}}
	for name, c := range map[string]struct {
		layers []entries
		want   tree
	}{
		"whiteout": {[]entries{{file("a", "1"), file("d/b", "2"), file("c", "3")}, {file(".wh.a", ""), file(".wh.d", ""), file("no/.wh.x", "")}}, tree{"c": "=3"}},
		"whiteout spares its own layer": {
			[]entries{{file("a", "1"), file("d/old", "1")}, {file("a", "2"), file("d/new", "2"), file(".wh.a", ""), file(".wh.d", "")}},
			tree{"a": "=2", "d": "dir", "d/new": "=2"},
		},
		"opaque, after its layer's files": {
			[]entries{{file("d/old", "1"), file("d/sub/old", "1"), file("keep", "k")}, {file("d/sub/new", "2"), file("d/.wh..wh..opq", ""), file("d/last", "3")}},
			tree{"d": "dir", "d/sub": "dir", "d/sub/new": "=2", "d/last": "=3", "keep": "=k"},
		},
		"removed, then made again": {[]entries{{file("d/a", "1")}, {file(".wh.d", "")}, {dir("d"), file("d/b", "2")}}, tree{"d": "dir", "d/b": "=2"}},
		"types replace each other": {
			[]entries{{file("d/a", "1"), file("f", "1"), file("g", "1")}, {file("d", "2"), dir("f"), file("g/x", "2")}},
			tree{"d": "=2", "f": "dir", "g": "dir", "g/x": "=2"},
		},
		"link to a lower layer":   {[]entries{{file("z", "1")}, {link("a", "z")}}, tree{"a": "=1", "z": "=1"}},
		"link to a replaced file": {[]entries{{file("a", "old"), link("b", "a"), link("c", "./b")}, {file("a", "new")}}, tree{"a": "=new", "b": "=old", "c": "=old"}},
		"link to a removed file":  {[]entries{{file("a", "1"), link("b", "a"), file("e", ""), link("f", "e")}, {file(".wh.a", "")}}, tree{"b": "=1", "e": "=", "f": "="}},
		"through a symlink": {
			[]entries{{dir("usr/lib"), symlink("lib", "usr/lib"), file("usr/lib/old", "1")}, {file("lib/new", "2"), file("lib/.wh.old", "")}},
			tree{"usr": "dir", "usr/lib": "dir", "lib": "->usr/lib", "usr/lib/new": "=2"},
		},
		"climbing stops at the root": {
			[]entries{{file("../../a", "1"), symlink("up", "../../.."), file("up/b", "2"), symlink("abs", "/x"), file("/abs/c", "3"), link("d", "../../a")}},
			tree{"a": "=1", "up": "->../../..", "b": "=2", "abs": "->/x", "x": "dir", "x/c": "=3", "d": "=1"},
		},
		"devices are left out": {[]entries{{dir("./"), file("null", "1"), file("a", "1")}, {device}}, tree{"a": "=1"}},
	} {
		t.Run(name, func(t *testing.T) {
			var layers [][]byte
			for _, l := range c.layers {
				layers = append(layers, imagetest.Tar(t, l...))
			}
			out, err := flattenBytes(t, Limits{}, layers...)
			must.Do(t, err)
			if diff := gocmp.Diff(c.want, canonical(t, out)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBadLayersAreRefused(t *testing.T) {
	whole := imagetest.Tar(t, file("a", strings.Repeat("x", 2000)))
	for name, c := range map[string]struct {
		layer  []byte
		limits Limits
		kind   error
		text   string
	}{
		"dangling link":     {imagetest.Tar(t, link("a", "../../etc/passwd")), Limits{}, failure.ErrInvalid, "not a file in the image"},
		"link to directory": {imagetest.Tar(t, dir("d"), link("d/a", "d")), Limits{}, failure.ErrInvalid, "not a file in the image"},
		"symlink loop":      {imagetest.Tar(t, symlink("a", "a"), file("a/b", "")), Limits{}, failure.ErrInvalid, "loop"},
		"file as parent":    {imagetest.Tar(t, file("a", ""), file("a/b", "")), Limits{}, failure.ErrInvalid, "not a directory"},
		"root as a link":    {imagetest.Tar(t, symlink("..", "/etc")), Limits{}, failure.ErrInvalid, "root must be a directory"},
		"long name":         {imagetest.Tar(t, file(strings.Repeat("n", 256), "")), Limits{}, failure.ErrInvalid, "longer than 255"},
		"negative owner":    {imagetest.Tar(t, file("a", "").With(0o644, -2, 0)), Limits{}, failure.ErrInvalid, "out of range"},
		"cut short":         {whole[:1000], Limits{}, failure.ErrInvalid, "damaged"},
		"not tar":           {bytes.Repeat([]byte("text"), 500), Limits{}, failure.ErrInvalid, "not tar"},
		"empty":             {nil, Limits{}, failure.ErrInvalid, "no files"},
		"too many bytes":    {whole, Limits{UnpackedBytes: 1999}, failure.ErrTooLarge, "larger than"},
		"endless tail":      {append(whole, make([]byte, 1<<16)...), Limits{UnpackedBytes: 1 << 15}, failure.ErrTooLarge, "larger than"},
		"implied dirs":      {imagetest.Tar(t, file("a/b/c/d/e/f", "")), Limits{Entries: 5}, failure.ErrTooLarge, "more than 5 entries"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := flattenBytes(t, c.limits, c.layer)
			check.WantError(t, err, c.kind, c.text)
			if len(out) > 0 {
				t.Errorf("%d bytes were written first", len(out))
			}
		})
	}
}

// Whatever the layers, the output is canonical, and mksquashfs keeps all of it.
func TestRandomLayers(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	name := func() string {
		parts := make([]string, 1+r.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "b", "c", "a", "b", "c", "d", "..", ".wh.a", opaqueMarker}[r.IntN(10)]
		}
		return strings.Join(parts, "/")
	}
	accepted := 0
	for round := range 3000 {
		var layers [][]byte
		for range 3 {
			var l entries
			for range 3 {
				l = append(l, entries{file(name(), fmt.Sprint(r.Int())), file(name(), ""), dir(name()), dir(name()), symlink(name(), name()), link(name(), name())}[r.IntN(6)])
			}
			layers = append(layers, imagetest.Tar(t, l...))
		}
		out, err := flattenBytes(t, Limits{}, layers...)
		if err != nil {
			check.WantError(t, err, failure.ErrInvalid, "")
			continue
		}
		paths := canonical(t, out)
		if accepted++; accepted%50 == 0 {
			root := filepath.Join(t.TempDir(), "root")
			must.Do(t, squashfs.Make(t.Context(), root, func(w io.Writer) error { _, err := w.Write(out); return err }))
			if got := check.Listing(t, root); len(got) != len(paths) {
				t.Fatalf("round %d: squashfs has %q for %q", round, got, paths)
			}
		}
	}
	if accepted < 300 {
		t.Errorf("only %d stacks were valid", accepted)
	}
}

func FuzzFlatten(f *testing.F) {
	f.Add(imagetest.Tar(f, dir("d"), file("d/a", "1").Xattr("user.a", "b"), symlink("s", "d"), link("l", "s/a")),
		imagetest.Tar(f, file("s/.wh..wh..opq", ""), file("../d/b", "2"), file(".wh.l", "")))
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		out, err := flattenBytes(t, Limits{UnpackedBytes: 1 << 20, Entries: 1000}, lower, upper)
		if err == nil {
			canonical(t, out)
		} else if !errors.Is(err, failure.ErrInvalid) && !errors.Is(err, failure.ErrTooLarge) {
			t.Fatalf("an error of no kind: %v", err)
		}
	})
}

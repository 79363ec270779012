// Command image builds the container image, with no container engine. `make image` runs it.
package main

import (
	"archive/tar"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"glovebox/images"
	"glovebox/images/debian"
)

const (
	binDir = "usr/local/bin"
	// assetsDir is what a host's pod copies to its node, with `glovebox setup --from`.
	assetsDir = "usr/share/glovebox/assets"
)

var packages = []string{"ca-certificates", "e2fsprogs", "mount", "squashfs-tools", "xfsprogs"}

type options struct {
	bin, assets, stock, mirror, tag, out string
	push                                 bool
}

func main() {
	var o options
	flag.StringVar(&o.bin, "bin", "bin", "the `directory` of Glovebox's programs")
	flag.StringVar(&o.assets, "assets", "", "the assets `directory` that `glovebox setup` filled")
	flag.StringVar(&o.stock, "stock", "", "the `names` of stock images beside the base, with commas")
	flag.StringVar(&o.mirror, "mirror", "", "a Debian mirror's `URL`, in place of mmdebstrap's default")
	flag.StringVar(&o.tag, "tag", "", "the image's `name`")
	flag.StringVar(&o.out, "out", "", "the archive's `path`")
	flag.BoolVar(&o.push, "push", false, "send it to its registry too, with Docker's saved login")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	tag, err := name.NewTag(o.tag)
	if err != nil {
		return err
	}
	assets, programs, err := contents(o)
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(o.out), ".image-")
	if err == nil {
		defer os.RemoveAll(work)
		work, err = filepath.Abs(work)
	}
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{"glovebox"}, User: "65532:65532", Env: []string{"PATH=/" + binDir + ":/usr/sbin:/usr/bin"},
	}})
	// What changes most often comes last, so that an upgrade pulls least.
	for i, write := range []func(io.Writer) error{
		func(w io.Writer) error { return debian.Minimal(ctx, work, packages, strings.Fields(o.mirror), w) }, assets.write, programs.write,
	} {
		if err == nil {
			image, err = addLayer(image, filepath.Join(work, fmt.Sprint("layer", i)), write)
		}
	}
	if err == nil {
		err = tarball.WriteToFile(filepath.Join(work, "image.tar"), tag, image)
	}
	if err == nil {
		err = os.Rename(filepath.Join(work, "image.tar"), o.out)
	}
	if err == nil && o.push {
		err = remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	return err
}

func addLayer(image v1.Image, path string, write func(io.Writer) error) (v1.Image, error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromFile(path, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// tree is files and directories of this machine, with their places in the image.
type tree []struct{ to, from string }

func (t *tree) add(to, from string) { *t = append(*t, struct{ to, from string }{to, from}) }

func contents(o options) (assets, programs tree, _ error) {
	store, err := images.Open(o.assets)
	if err != nil {
		return nil, nil, err
	}
	paths, err := store.Portable(append(strings.Fields(strings.ReplaceAll(o.stock, ",", " ")), images.Base)...)
	firecracker, jailer, inAssets, noFirecracker := store.Firecracker()
	for _, path := range paths {
		assets.add(filepath.Join(assetsDir, path), filepath.Join(store.Dir(), path))
	}
	if !inAssets {
		programs.add(binDir+"/firecracker", firecracker)
		programs.add(binDir+"/jailer", jailer)
	}
	for _, program := range []string{"glovebox", "glovebox-agent", "glovebox-front", "glovebox-gateway"} {
		programs.add(filepath.Join(binDir, program), filepath.Join(o.bin, program))
	}
	return assets, programs, errors.Join(err, noFirecracker)
}

// write leaves out owners and times, so that the same files make the same layer.
func (t tree) write(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, entry := range t {
		err := filepath.WalkDir(entry.from, func(path string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			return writeFile(archive, entry.to+strings.TrimPrefix(path, entry.from), path)
		})
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

func writeFile(archive *tar.Writer, name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	mode := int64(0o644)
	if info.Mode()&0o100 != 0 {
		mode = 0o755
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: mode}); err != nil {
		return err
	}
	_, err = io.Copy(archive, f)
	return err
}

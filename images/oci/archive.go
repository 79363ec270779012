package oci

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images/internal/failure"
)

const maxArchiveEntries = 100_000

// loadArchive reads a plain archive in place, and unpacks any other first.
func loadArchive(ctx context.Context, o Options, files *openFiles) (source, error) {
	data := o.Input
	var magic [4]byte
	if n, _ := data.ReadAt(magic[:], 0); isPacked(magic[:n]) {
		r, err := unpack(o.meter(ctx, data, "unpacking the archive", data.Size()))
		if err == nil {
			defer r.Close()
			data, err = files.spool(o.Work, o.bounded(r))
		}
		if errors.As(err, new(*fs.PathError)) {
			return source{}, err
		} else if err != nil {
			return source{}, fmt.Errorf("the archive: %w", damaged(err))
		}
	}
	l, err := archiveLayout(data)
	if err != nil {
		return source{}, err
	}
	return l.load(ctx, o.Tag, o)
}

// layout opens a file of a saved image by a name that is not trusted.
type layout func(name string) (*io.SectionReader, error)

// archiveLayout notes where each file lies in a tar, and reads it in place.
func archiveLayout(data *io.SectionReader) (layout, error) {
	contents, links := map[string]*io.SectionReader{}, map[string]string{}
	files := tar.NewReader(data)
	for count := 0; ; count++ {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			if count == 0 && isDockerfile(data) {
				return nil, failure.New(failure.ErrInvalid, "this is a Dockerfile, not an image: build it with `glovebox image build -t NAME DIR`")
			}
			return nil, fmt.Errorf("the archive: %w", damaged(err))
		}
		if count == maxArchiveEntries {
			return nil, failure.New(failure.ErrTooLarge, "the archive has more than %d entries: is it the output of `docker save`, not `docker export`?", maxArchiveEntries)
		}
		if len(h.Name) > maxNameBytes || len(h.Linkname) > maxNameBytes {
			continue
		}
		switch name := path.Join("/", h.Name); h.Typeflag {
		case tar.TypeReg:
			offset, _ := data.Seek(0, io.SeekCurrent)
			contents[name] = io.NewSectionReader(data, offset, h.Size)
		case tar.TypeSymlink:
			// `docker save` links a layer that it has written already.
			links[name] = path.Join(path.Dir(name), h.Linkname)
		case tar.TypeLink:
			links[name] = path.Join("/", h.Linkname)
		}
	}
	return func(name string) (*io.SectionReader, error) {
		name = path.Join("/", name)
		if r := cmp.Or(contents[name], contents[links[name]]); r != nil {
			return r, nil
		}
		return nil, fs.ErrNotExist
	}, nil
}

var fromLine = regexp.MustCompile(`(?im)^(\x{FEFF})?[ \t]*FROM[ \t]+\S`)

func isDockerfile(data io.ReaderAt) bool {
	start := make([]byte, 64<<10)
	n, _ := data.ReadAt(start, 0)
	return !slices.Contains(start[:n], 0) && fromLine.Match(start[:n])
}

func (l layout) need(name string) (*io.SectionReader, error) {
	r, err := l(name)
	if err != nil {
		return nil, failure.New(failure.ErrInvalid, "the image is incomplete: it lacks %.200q; save it again", name)
	}
	return r, nil
}

func (l layout) manifest(ctx context.Context, d v1.Descriptor) (*io.SectionReader, error) {
	return l.blob(ctx, d, "")
}

func (l layout) blob(_ context.Context, d v1.Descriptor, _ string) (*io.SectionReader, error) {
	return l.need(path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex))
}

// load prefers Docker's manifest: beside it, the index may list platforms that
// were not saved. But that manifest may list only the saving machine's own.
func (l layout) load(ctx context.Context, tag string, o Options) (source, error) {
	r, err := l("manifest.json")
	if err != nil {
		return l.loadIndex(ctx, tag, o)
	}
	var all []dockerManifest
	if err := readDocument("manifest.json", r, "", &all); err != nil {
		return source{}, err
	}
	chosen, name, err := choose(all, tag, func(m dockerManifest) []string { return m.RepoTags })
	if err != nil {
		return source{}, err
	}
	var src source
	for _, m := range chosen {
		if src, err = l.loadDocker(m, o); !errors.Is(err, errWrongPlatform) {
			break
		}
	}
	if errors.Is(err, errWrongPlatform) {
		// If the index has no whole image for us either, the platform is still what is wrong.
		if indexed, indexErr := l.loadIndex(ctx, name, o); indexErr == nil || !errors.Is(indexErr, failure.ErrInvalid) {
			src, err = indexed, indexErr
		}
	}
	src.Name, src.Origin = name, "Docker archive"
	return src, err
}

func (l layout) loadIndex(ctx context.Context, tag string, o Options) (source, error) {
	r, err := l("index.json")
	if err != nil {
		return source{}, failure.New(failure.ErrInvalid, "this has neither index.json nor manifest.json: give an OCI layout or the output of `docker save`")
	}
	var index document
	if err := readDocument("index.json", r, "", &index); err != nil {
		return source{}, err
	}
	chosen, name, err := choose(index.Manifests, tag, func(d v1.Descriptor) []string {
		return []string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]}
	})
	if err != nil {
		return source{}, err
	}
	src, err := loadManifest(ctx, l, document{Manifests: chosen}, o)
	src.Name, src.Origin = name, "OCI layout"
	return src, err
}

type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (l layout) loadDocker(m dockerManifest, o Options) (source, error) {
	r, err := l.need(m.Config)
	if err != nil {
		return source{}, err
	}
	// The configuration is named by its digest, and holds those of the layers.
	digest := "sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(m.Config), ".json"), "sha256:")
	if !digestPattern.MatchString(digest) {
		digest = ""
	}
	src, err := readConfig(r, digest, len(m.Layers))
	if err != nil {
		return source{}, err
	}
	sizes := make([]int64, len(m.Layers))
	for i, file := range m.Layers {
		if src.layers[i].data, err = l.need(file); err != nil {
			return source{}, err
		}
		sizes[i] = src.layers[i].data.Size()
	}
	return src, checkLayerSizes(sizes, o.Limits)
}

// choose returns the entries of one image, which differ at most by platform,
// and that image's name if it has one.
func choose[T any](all []T, tag string, tagsOf func(T) []string) (chosen []T, name string, err error) {
	var names []string
	for _, entry := range all {
		tags := tagsOf(entry)
		names = append(names, cmp.Or(tags...))
		if tag == "" || slices.ContainsFunc(tags, func(t string) bool { return sameTag(t, tag) }) {
			chosen = append(chosen, entry)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	switch {
	case len(all) == 0:
		return nil, "", failure.New(failure.ErrInvalid, "the archive lists no image")
	case len(chosen) == 0:
		return nil, "", failure.New(failure.ErrInvalid, "no image here has the tag %.300q; the tags are %.500q", tag, strings.Join(names, ", "))
	case tag == "" && len(names) > 1:
		return nil, "", failure.New(failure.ErrInvalid, "there are several images here: choose one of %.500q with --tag", strings.Join(names, ", "))
	}
	return chosen, cmp.Or(tag, names[0]), nil
}

// sameTag also matches Docker's short form of a name with the full one, since a
// saved image has the first in its manifest and the second in its index.
func sameTag(a, b string) bool {
	if ShortName(a) == ShortName(b) {
		return true
	}
	refA, errA := parseReference(a, false)
	refB, errB := parseReference(b, false)
	return errA == nil && errB == nil && refA.Name() == refB.Name()
}

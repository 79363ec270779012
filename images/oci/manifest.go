package oci

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images/internal/failure"
	"glovebox/internal/text"
	"glovebox/internal/units"
)

const maxIndexDepth = 4

// document is an OCI or Docker manifest, or an index of them.
type document struct {
	Manifests []v1.Descriptor `json:"manifests"`
	Config    v1.Descriptor   `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
}

// blobs is a registry or a layout. What it returns is not yet checked.
type blobs interface {
	manifest(ctx context.Context, d v1.Descriptor) (*io.SectionReader, error)
	blob(ctx context.Context, d v1.Descriptor, step string) (*io.SectionReader, error)
}

func parseJSON(what string, data []byte, v any) error {
	if err := json.Unmarshal(text.Decode(data), v); err != nil {
		return failure.New(failure.ErrInvalid, "the image's %s is not valid: %.300s", what, err)
	}
	return nil
}

func checkDocumentSize(what string, size int64) error {
	if size > maxDocumentBytes {
		return failure.New(failure.ErrTooLarge, "the image's %s is larger than %s, the limit", what, units.Bytes(maxDocumentBytes))
	}
	return nil
}

// readDocument checks a small blob against its digest, if it has one, and parses it.
func readDocument(what string, r *io.SectionReader, digest string, v any) error {
	if err := checkDocumentSize(what, r.Size()); err != nil {
		return err
	}
	data, err := io.ReadAll(io.NewSectionReader(r, 0, r.Size()))
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	return cmp.Or(checkDigest("the "+what, sum[:], digest), parseJSON(what, data, v))
}

// loadManifest follows an index down to its linux/amd64 image. It fetches no
// layer until the platform and the declared sizes have passed.
func loadManifest(ctx context.Context, b blobs, doc document, o Options) (source, error) {
	for depth := 0; len(doc.Manifests) > 0; depth++ {
		if depth == maxIndexDepth {
			return source{}, failure.New(failure.ErrInvalid, "the image's indexes nest more than %d deep", maxIndexDepth)
		}
		d, err := pickPlatform(doc.Manifests)
		if err != nil {
			return source{}, err
		}
		r, err := b.manifest(ctx, d)
		if err != nil {
			return source{}, err
		}
		doc = document{}
		if err := readDocument("manifest", r, d.Digest.String(), &doc); err != nil {
			return source{}, err
		}
	}
	if doc.Config.Digest.Hex == "" || doc.Config.MediaType != "" && !doc.Config.MediaType.IsConfig() {
		return source{}, failure.New(failure.ErrInvalid, "this is not a container image with an OCI or Docker v2 manifest: rebuild it, or check the reference")
	}
	if err := checkDocumentSize("configuration", doc.Config.Size); err != nil {
		return source{}, err
	}
	r, err := b.blob(ctx, doc.Config, "reading the configuration")
	if err != nil {
		return source{}, err
	}
	src, err := readConfig(r, doc.Config.Digest.String(), len(doc.Layers))
	if err != nil {
		return source{}, err
	}
	sizes := make([]int64, len(doc.Layers))
	for i, d := range doc.Layers {
		sizes[i] = d.Size
	}
	if err := checkLayerSizes(sizes, o.Limits); err != nil {
		return source{}, err
	}
	for i, d := range doc.Layers {
		data, err := b.blob(ctx, d, fmt.Sprintf("downloading layer %d of %d", i+1, len(doc.Layers)))
		if err == nil {
			err = checkBlob(ctx, data, d)
		}
		if err != nil {
			return source{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
		src.layers[i].data = data
	}
	return src, nil
}

func checkBlob(ctx context.Context, data *io.SectionReader, d v1.Descriptor) error {
	if data.Size() != d.Size {
		return failure.New(failure.ErrInvalid, "bad digest: it has %d bytes, and the image says %d; get a fresh copy", data.Size(), d.Size)
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, Options{}.meter(ctx, io.NewSectionReader(data, 0, d.Size), "", 0)); err != nil {
		return err
	}
	return checkDigest("it", sum.Sum(nil), d.Digest.String())
}

func checkLayerSizes(sizes []int64, limits Limits) error {
	var total int64
	for i, size := range sizes {
		if size < 0 {
			return failure.New(failure.ErrInvalid, "layer %d has a negative size", i+1)
		}
		if size > limits.LayerBytes {
			return failure.New(failure.ErrTooLarge, "layer %d is %s, and the limit is %s: split the step that builds it", i+1, units.Bytes(size), units.Bytes(limits.LayerBytes))
		}
		if total += size; total > limits.UnpackedBytes {
			return limits.unpackedError()
		}
	}
	return nil
}

// pickPlatform prefers plain linux/amd64, then a variant of it, then an entry
// that names no platform.
func pickPlatform(all []v1.Descriptor) (v1.Descriptor, error) {
	var best v1.Descriptor
	var others []string
	bestRank := 0
	for _, d := range all {
		rank := 0
		switch p := d.Platform; {
		case p == nil:
			rank = 1
		case p.OS == "linux" && p.Architecture == "amd64" && (p.Variant == "" || p.Variant == "v1"):
			rank = 3
		case p.OS == "linux" && p.Architecture == "amd64":
			rank = 2
		case p.OS != "unknown":
			others = append(others, p.String())
		}
		if rank > bestRank {
			best, bestRank = d, rank
		}
	}
	if bestRank == 0 {
		return best, wrongPlatform(cmp.Or(strings.Join(others, ", "), "no platform"))
	}
	if !digestPattern.MatchString(best.Digest.String()) {
		return best, failure.New(failure.ErrInvalid, "the image's index has an entry without a SHA-256 digest")
	}
	return best, nil
}

var errWrongPlatform = failure.New(failure.ErrInvalid, "wrong architecture")

func wrongPlatform(have string) error {
	return fmt.Errorf("%w: the image is for %.200q, and guests are linux/amd64; build or pull it with --platform linux/amd64", errWrongPlatform, have)
}

// Package oci turns a container image, or a guest's exported root, into one
// squashfs. All of its input is hostile, so only the importer's process runs it.
package oci

import (
	"cmp"
	"context"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"strings"

	"glovebox/images/internal/failure"
	"glovebox/images/internal/squashfs"
	"glovebox/internal/units"
)

const (
	maxLayers = 256
	// maxDocumentBytes bounds a manifest, an index or a configuration.
	maxDocumentBytes = 8 << 20
)

// Limits bounds what converting an image may cost.
type Limits struct {
	// LayerBytes bounds one layer as it is shipped.
	LayerBytes int64
	// UnpackedBytes bounds an archive, all layers as shipped, and all layers unpacked.
	UnpackedBytes int64
	// Entries bounds the entries of all layers together.
	Entries int
}

func (l Limits) unpackedError() error {
	return failure.New(failure.ErrTooLarge, "the image is larger than %s, the limit", units.Bytes(l.UnpackedBytes))
}

// Progress says how far a step has come. Total is zero when it is not known.
type Progress struct {
	Step        string
	Done, Total int64
}

// Job says what to convert. With neither Remote nor WholeRoot, its input is a tar
// of an OCI layout or the output of `docker save`, plain or packed.
type Job struct {
	Remote *Remote
	// WholeRoot says that the input is a plain tar of a root.
	WholeRoot bool
	// Tag chooses among an archive's images, and may be empty for one.
	Tag string
	// Name is by default the archive's tag.
	Name   string
	Limits Limits
}

// Options is where a Job runs.
type Options struct {
	Job
	// Work takes scratch files, and the result as RootName.
	Work  string
	Input *io.SectionReader
	// Dial is the only way to a registry. A Refusal from it is final.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Progress, if not nil, is called a few times a second, one call at a time.
	Progress func(Progress)
}

// RootName is the squashfs that Convert makes.
const RootName = "root.squashfs"

// Image describes a converted root.
type Image struct {
	Config Config
	// Origin says where it came from, for people.
	Name, Origin string
}

// source is an image that is ready to flatten.
type source struct {
	Image
	layers []layer
}

// Convert makes RootName in o.Work.
func Convert(ctx context.Context, o Options) (Image, error) {
	var files openFiles
	defer files.close()
	var src source
	var err error
	switch {
	case o.Remote != nil:
		src, err = pull(ctx, o, &files)
	case o.WholeRoot:
		src.layers = []layer{{data: o.Input, literal: true}}
	default:
		src, err = loadArchive(ctx, o, &files)
	}
	if err != nil {
		return Image{}, err
	}
	if src.Name = cmp.Or(o.Name, src.Name); src.Name == "" {
		return Image{}, failure.New(failure.ErrInvalid, "the image has no tag to name it by: give it a name")
	}
	return src.Image, squashfs.Make(ctx, filepath.Join(o.Work, RootName), func(w io.Writer) error { return flatten(ctx, src.layers, o, w) })
}

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// IsDigest reports whether text is a SHA-256 digest, as images name them.
func IsDigest(text string) bool { return digestPattern.MatchString(text) }

// ShortName makes "app" and "app:latest" one name.
func ShortName(name string) string { return strings.TrimSuffix(name, ":latest") }

package build

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/session"
	"glovebox/images"
)

// localRepository names our images in a guest's Docker, by digest. No registry can have it.
const localRepository = "glovebox.invalid/image"

func localTag(image images.Image) string {
	return localRepository + ":" + strings.TrimPrefix(image.Digest, "sha256:")
}

// Load copies an image into a session's Docker, unless it is there, and tags it.
func Load(ctx context.Context, s *session.Session, image images.Image, tag string) error {
	if _, err := name.NewTag(tag); err != nil || strings.HasPrefix(tag, "-") {
		return fault.Invalid.New("Docker cannot call an image %.300q: give a tag in lower case and without a digest, such as app:1.2", tag)
	}
	defer s.Busy()()
	err := guest{s}.load(ctx, image, tag, func() {})
	if failed, ok := errors.AsType[exitError](err); ok {
		return fault.WrongState.New("the session's Docker did not take the image; it runs in a session made with `--image docker --start`: %s", failed.output)
	}
	return err
}

// load sends the squashfs as it is, for the guest to read. It calls copying before it sends anything.
func (g guest) load(ctx context.Context, image images.Image, tag string, copying func()) error {
	if known, err := g.ask(ctx, "retag", localTag(image), tag); err != nil || known == "yes" {
		return err
	}
	copying()
	file, err := os.Open(image.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	dir := "/tmp/glovebox-load-" + machine.NewID()
	if err := g.put(ctx, dir+"/root.squashfs", file); err != nil {
		return err
	}
	layer, err := g.ask(ctx, "unpack", dir)
	if err != nil {
		return err
	}
	config, err := image.ForDocker(layer)
	if err != nil {
		return fault.GuestFailed.New("the guest's Docker gave no digest for the image's files")
	}
	if err := g.put(ctx, dir+"/config.json", bytes.NewReader(config)); err != nil {
		return err
	}
	return g.run(ctx, io.Discard, nil, "configure", dir, localTag(image), tag)
}

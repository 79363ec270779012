package build

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	resultTag = localRepository + ":result"
	// secretsDir is in the guest's memory, and so never in the cache.
	secretsDir = "/run/glovebox-secrets/"
	// maxCachePercent leaves the next build most of the disk.
	maxCachePercent = 50
)

// Job is one build, whose Request has passed Check.
type Job struct {
	Engine  *session.Engine
	Store   *store.Store
	Images  *images.Store
	Caller  session.Caller
	Request *v1.Build
	// Context is the build's context, as tar.
	Context io.Reader
	// Options are the new image's.
	Options images.Options
	// Pull adds an image that the owner lacks.
	Pull func(ctx context.Context, reference string) (images.Image, error)
	// Started is told the builder's session.
	Started func(id string)
	Log     io.Writer
}

// builder is a Job with its session.
type builder struct {
	Job
	guest
	// dir is new for each build: BuildKit takes a file in a known one for unchanged if its size and time are.
	dir string
}

// Run builds the image in a session that ends with the call.
func (j Job) Run(ctx context.Context) (image images.Image, err error) {
	docker, err := j.Images.Stock(images.Docker)
	if err != nil {
		return images.Image{}, fmt.Errorf("a build runs in Docker's image, and %w", err)
	}
	if err := j.Images.Check(j.Options); err != nil {
		return images.Image{}, err
	}
	kind := session.TenantBuilder
	if j.Options.Tenant == images.Shared {
		kind = session.SharedBuilder
	}
	b := &builder{Job: j, dir: "/tmp/build-" + machine.NewID()}
	b.say("starting the builder")
	vmm, _, _ := j.Engine.VMM() // CreateBuilder has the same error
	if b.Session, err = j.Engine.CreateBuilder(ctx, j.Caller, builderSpec(j.Request, docker.Digest, vmm.Emulated), kind); err != nil {
		return images.Image{}, err
	}
	// If this fails, the engine tries again.
	defer func() { _ = b.Kill(ctx, "its build is over") }()
	defer b.Busy()()
	kept, err := startRecord(ctx, j.Store, b.Info(), j.Request)
	if err != nil {
		return images.Image{}, err
	}
	// This precedes the builder's end, which a reader would take for an interruption.
	defer func() { kept.finish(ctx, image.Digest, err) }()
	b.Log = io.MultiWriter(kept, j.Log)
	j.Started(b.Info().Id)
	if err := b.StartService(ctx, nil, Timeout(j.Request)); errors.Is(err, fault.ServiceFailed) {
		return images.Image{}, errors.Join(fmt.Errorf("start Docker, whose cache is now dropped in case that is why: %w", err), b.RemoveBuildCache(ctx))
	} else if err != nil {
		return images.Image{}, err
	}
	image, err = b.build(ctx)
	// The steps before one that failed are worth keeping too.
	if err == nil || errors.Is(err, fault.BuildFailed) {
		b.keepCache(ctx)
	}
	if failed, ok := errors.AsType[exitError](err); ok {
		err = fault.BuildFailed.New("the builder failed, perhaps for want of --disk or --memory, with %v", failed)
	}
	return image, err
}

func (b *builder) say(format string, args ...any) {
	fmt.Fprintf(b.Log, "glovebox: "+format+"\n", args...)
}

func (b *builder) build(ctx context.Context) (images.Image, error) {
	// BuildKit tells contexts apart by their last name.
	contextDir, dockerfile := b.dir+"/"+machine.NewID(), b.dir+"/Dockerfile"
	err := b.withFiles(ctx, func(s client.Session) error { return s.ImportArchive(ctx, contextDir, root, nil, copyFrom(b.Context)) })
	if err == nil {
		err = b.put(ctx, dockerfile, strings.NewReader(withoutSyntax(b.Request.Dockerfile)))
	}
	if err != nil {
		return images.Image{}, err
	}
	common := append(options(b.Request), "--file", dockerfile, contextDir)
	references, err := b.survey(ctx, common)
	if err != nil {
		return images.Image{}, err
	}
	policy, more, err := b.provide(ctx, references)
	if err != nil {
		return images.Image{}, err
	}
	for id, value := range b.Request.Secrets {
		if err := b.put(ctx, secretsDir+id, bytes.NewReader(value)); err != nil {
			return images.Image{}, err
		}
		more = append(more, "--secret", "id="+id+",src="+secretsDir+id)
	}
	if b.Request.NoCache {
		more = append(more, "--no-cache")
	}
	err = b.run(ctx, b.Log, b.Log, slices.Concat([]string{"build", policy, "--tag", resultTag}, more, common)...)
	if errors.As(err, new(exitError)) {
		return images.Image{}, fault.BuildFailed.New("the build failed: its log says why")
	} else if err != nil {
		return images.Image{}, err
	}
	return b.export(ctx)
}

func (b *builder) export(ctx context.Context) (images.Image, error) {
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		w.CloseWithError(b.run(ctx, w, nil, "save", resultTag))
	}()
	defer func() {
		cancel()
		r.Close()
		<-saved
	}()
	b.Options.Source = "build"
	return b.Images.Import(ctx, r, "", b.Options)
}

// keepCache never fails the build.
func (b *builder) keepCache(ctx context.Context) {
	used, err := b.ask(ctx, "stop", b.dir, resultTag)
	if percent, _ := strconv.Atoi(used); err == nil && percent > maxCachePercent {
		b.say("the cache takes %d%% of the builder's disk, so the next build starts without it; a larger --disk keeps more", percent)
		err = b.RemoveBuildCache(ctx)
	} else if err == nil {
		err = b.SaveBuildCache(ctx)
	}
	if known, ok := errors.AsType[*fault.Error](err); ok {
		b.say("this build's steps were not cached: %s", known.Public)
	} else if err != nil {
		b.say("this build's steps were not cached, since the builder did not stop cleanly")
	}
}

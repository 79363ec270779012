package api

import (
	"cmp"
	"context"
	"errors"
	"io"

	"glovebox/daemon/build"
	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/proto/filetar"
	v1 "glovebox/proto/glovebox/v1"
)

func (s *imageService) BuildImage(stream v1.ImageService_BuildImageServer) error {
	ctx, call := stream.Context(), &buildCall{stream: stream}
	first, err := stream.Recv()
	if err != nil {
		return fault.Invalid.New("the build sent no message")
	}
	req := first.GetBuild()
	if err := build.Check(req); err != nil {
		return err
	}
	remote, err := s.remote(ctx, req.PlainHttp)
	if err != nil {
		return err
	}
	return s.add(ctx, req.Name, build.Timeout(req), func(p *v1.ImageProgress, image *v1.Image) error {
		return stream.Send(&v1.BuildImageResponse{Progress: p, Image: image})
	}, func(ctx context.Context, o images.Options) (images.Image, error) {
		job := build.Job{
			Engine: s.Engine, Store: s.Store, Images: s.Images, Caller: engineCaller(ctx), Request: req, Options: o,
			Context: &filetar.Receiver{Next: func() ([]byte, error) { return call.nextContext(ctx) }}, Log: call,
			// A failed send means that the call has ended, and ctx with it.
			Started: func(id string) { _ = stream.Send(&v1.BuildImageResponse{SessionId: id}) },
			Pull: func(ctx context.Context, reference string) (images.Image, error) {
				credentials, err := call.askLogin(ctx, reference)
				if err != nil {
					return images.Image{}, err
				}
				o.Name, remote.Reference, remote.Credentials = "", reference, login(credentials)
				image, err := s.Images.Pull(ctx, remote, o)
				if err == nil {
					s.audit(ctx, "image added", "image", image.Name, "digest", image.Digest, "tenant", o.Tenant)
				}
				return image, err
			},
		}
		job.Options.Changes = changes(req.Changes)
		return job.Run(ctx)
	})
}

// buildCall is the rest of a build's stream, after its first message.
type buildCall struct {
	stream v1.ImageService_BuildImageServer
	// answers is set if the caller stayed after the context.
	answers bool
}

func (c *buildCall) Write(log []byte) (int, error) {
	return len(log), c.stream.Send(&v1.BuildImageResponse{Log: log})
}

// recv gives up with ctx, so that a silent caller cannot outlast its build's time.
func (c *buildCall) recv(ctx context.Context) (*v1.BuildImageRequest, error) {
	var m *v1.BuildImageRequest
	done := make(chan error, 1)
	go func() {
		var err error
		m, err = c.stream.Recv()
		done <- err
	}()
	select {
	case err := <-done:
		return m, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *buildCall) nextContext(ctx context.Context) ([]byte, error) {
	m, err := c.recv(ctx)
	if c.answers = m.GetEndOfContext(); c.answers {
		return nil, io.EOF
	}
	return m.GetContext(), err
}

func (c *buildCall) askLogin(ctx context.Context, reference string) (*v1.RegistryCredentials, error) {
	if !c.answers {
		return nil, nil
	}
	if err := c.stream.Send(&v1.BuildImageResponse{LoginFor: reference}); err != nil {
		return nil, err
	}
	m, err := c.recv(ctx)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return m.GetLogin(), err
}

func (s *imageService) ListBuilds(ctx context.Context, _ *v1.ListBuildsRequest) (*v1.ListBuildsResponse, error) {
	builds, err := s.Store.Builds(ctx, caller(ctx).Tenant)
	return &v1.ListBuildsResponse{Builds: builds}, err
}

func (s *imageService) GetBuild(ctx context.Context, req *v1.GetBuildRequest) (*v1.GetBuildResponse, error) {
	record, log, err := s.Store.Build(ctx, caller(ctx).Tenant, req.SessionId)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.NotFound.New("there is no build %.64q: only the latest %d are kept", req.SessionId, store.MaxBuilds)
	}
	return &v1.GetBuildResponse{Build: record, Log: log}, err
}

func (s *imageService) LoadImage(ctx context.Context, req *v1.LoadImageRequest) (*v1.LoadImageResponse, error) {
	target, err := s.session(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	image, err := s.Images.Resolve(caller(ctx).Tenant, req.Image)
	if err != nil {
		return nil, imageError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, imageDeadline)
	defer cancel()
	return &v1.LoadImageResponse{}, build.Load(ctx, target, image, cmp.Or(req.Tag, image.Name))
}

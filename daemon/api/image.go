package api

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/quota"
	"glovebox/images"
	"glovebox/images/oci"
	"glovebox/internal/transport"
	"glovebox/network/gateway"
	"glovebox/network/policy"
	"glovebox/proto/filetar"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// imageJobs is how many images a tenant may be adding at once.
	imageJobs = 2
	// imageDeadline ends a job that a registry or a guest drags out.
	imageDeadline = time.Hour
)

func init() {
	services = append(services, func(s *Server) {
		v1.RegisterImageServiceServer(s.grpc, &imageService{Server: s, jobs: map[string]int{}})
	})
}

type imageService struct {
	v1.UnimplementedImageServiceServer
	*Server
	mu   sync.Mutex
	jobs map[string]int // by tenant; guarded by mu
}

// imageOwner is whose images a call changes: the shared ones, for an operator
// who does not act as a tenant.
func imageOwner(ctx context.Context) string {
	who := caller(ctx)
	if who.Operator && !actsAsTenant(ctx) {
		return images.Shared
	}
	return who.Tenant
}

func actsAsTenant(ctx context.Context) bool {
	return callOf(ctx).passed.GetAsTenant() || len(metadata.ValueFromIncomingContext(ctx, transport.TenantHeader)) > 0
}

func (s *imageService) ListImages(ctx context.Context, _ *v1.ListImagesRequest) (*v1.ListImagesResponse, error) {
	all, err := s.Images.List(caller(ctx).Tenant)
	if err != nil {
		return nil, err
	}
	reply := &v1.ListImagesResponse{}
	for _, image := range all {
		reply.Images = append(reply.Images, imageMessage(image))
	}
	return reply, nil
}

func (s *imageService) PullImage(req *v1.PullImageRequest, stream v1.ImageService_PullImageServer) error {
	ctx := stream.Context()
	remote, err := s.remote(ctx, req.PlainHttp)
	if err != nil {
		return err
	}
	remote.Reference, remote.Credentials = req.Reference, login(req.Credentials)
	return s.add(ctx, req.Name, imageDeadline, func(p *v1.ImageProgress, image *v1.Image) error {
		return stream.Send(&v1.PullImageResponse{Progress: p, Image: image})
	}, func(ctx context.Context, o images.Options) (images.Image, error) {
		return s.Images.Pull(ctx, remote, o)
	})
}

// remote returns what the caller's pulls may reach.
func (s *imageService) remote(ctx context.Context, plainHTTP bool) (images.Remote, error) {
	who := caller(ctx)
	switch {
	case who.Operator:
		return images.Remote{PlainHTTP: plainHTTP}, nil
	case plainHTTP:
		return images.Remote{}, fault.NotAllowed.New("only the operator can pull without TLS: import an archive instead")
	}
	return images.Remote{CheckAddress: func(addr netip.Addr) error { return s.checkAddress(ctx, who.Tenant, addr) }}, nil
}

func login(c *v1.RegistryCredentials) authn.AuthConfig {
	return authn.AuthConfig{Username: c.GetUsername(), Password: c.GetPassword(), IdentityToken: c.GetIdentityToken(), RegistryToken: c.GetRegistryToken()}
}

func changes(c *v1.ImageChanges) oci.Changes {
	return oci.Changes{Env: c.GetEnv(), User: c.GetUser(), WorkDir: c.GetWorkDir(), Cmd: c.GetCmd()}
}

// checkAddress is the gateway's judgement of an address: a public one, or one
// in the private ranges of the tenant's ceiling.
func (s *imageService) checkAddress(ctx context.Context, name string, addr netip.Addr) error {
	tenant, err := s.Access.Tenant(ctx, name)
	if err != nil {
		return err
	}
	ceiling, err := policy.Parse("ceiling", []byte(tenant.PolicyCeiling))
	if err != nil {
		return err
	}
	own, err := gateway.OwnAddresses()
	if err != nil {
		return err
	}
	if d := (policy.Set{Session: ceiling, Ceiling: ceiling}).Address(addr, own); d.Verdict != policy.Allow {
		return errors.New(d.Explanation)
	}
	return nil
}

func (s *imageService) ImportImage(stream v1.ImageService_ImportImageServer) error {
	first, err := stream.Recv()
	if err != nil {
		return fault.Invalid.New("the import sent no message")
	}
	archive := &filetar.Receiver{Data: first.Data, Next: func() ([]byte, error) {
		m, err := stream.Recv()
		return m.GetData(), err
	}}
	return s.add(stream.Context(), first.Name, imageDeadline, func(p *v1.ImageProgress, image *v1.Image) error {
		return stream.Send(&v1.ImportImageResponse{Progress: p, Image: image})
	}, func(ctx context.Context, o images.Options) (images.Image, error) {
		return s.Images.Import(ctx, archive, first.Tag, o)
	})
}

func (s *imageService) CommitImage(req *v1.CommitImageRequest, stream v1.ImageService_CommitImageServer) error {
	target, err := s.session(stream.Context(), req.SessionId)
	if err != nil {
		return err
	}
	info := target.Info()
	if !info.GetSpec().GetWritableRoot() {
		return fault.WrongState.New("session %s has a read-only root, so there is nothing to commit: create it with --writable-root", info.Id)
	}
	if req.Name == "" {
		return fault.Invalid.New("a commit needs a name for the image")
	}
	return s.add(stream.Context(), req.Name, imageDeadline, func(p *v1.ImageProgress, image *v1.Image) error {
		return stream.Send(&v1.CommitImageResponse{Progress: p, Image: image})
	}, func(ctx context.Context, o images.Options) (images.Image, error) {
		o.Changes = changes(req.Changes)
		lease, err := target.Guest(ctx)
		if err != nil {
			return images.Image{}, err
		}
		defer lease.Release()
		export, err := lease.Control.ExportRoot(ctx, &guestv1.ExportRootRequest{})
		if err != nil {
			return images.Image{}, err
		}
		return s.Images.Commit(ctx, &filetar.Receiver{Next: func() ([]byte, error) {
			m, err := export.Recv()
			return m.GetData(), err
		}}, info.ImageDigest, o)
	})
}

// add runs one job that makes an image, and sends its progress and its result.
func (s *imageService) add(ctx context.Context, name string, timeout time.Duration, send func(*v1.ImageProgress, *v1.Image) error,
	job func(context.Context, images.Options) (images.Image, error),
) error {
	owner := imageOwner(ctx)
	running := s.count(owner, 1)
	defer s.count(owner, -1)
	if running > imageJobs && owner != images.Shared {
		return fault.OverLimit.New("a tenant may add %d images at once: try again when one is done", imageJobs)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	o, err := s.limited(ctx, owner)
	if err != nil {
		return err
	}
	o.Name, o.Progress = name, func(p images.Progress) {
		// A failed send means that the call has ended, and ctx with it.
		_ = send(&v1.ImageProgress{Step: p.Step, DoneBytes: uint64(p.Done), TotalBytes: uint64(p.Total)}, nil)
	}
	image, err := job(ctx, o)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fault.Timeout.New("the image was not made within %s, and nothing was stored", timeout)
	} else if err != nil {
		return imageError(err)
	}
	s.audit(ctx, "image added", "image", image.Name, "digest", image.Digest, "tenant", owner)
	return send(nil, imageMessage(image))
}

// limited returns the options that hold owner to its quota.
func (s *imageService) limited(ctx context.Context, owner string) (images.Options, error) {
	if owner == images.Shared {
		return images.Options{Tenant: owner}, nil
	}
	tenant, err := s.Access.Tenant(ctx, owner)
	if err != nil {
		return images.Options{}, err
	}
	inUse, err := quota.ImagesInUse(ctx, s.Store, owner)
	limits := images.Limits{TenantBytes: int64(min(tenant.Quota.GetImageBytes(), math.MaxInt64))}
	return images.Options{Tenant: owner, InUse: inUse, Limits: limits}, err
}

func (s *imageService) count(tenant string, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.jobs[tenant] + change
	if s.jobs[tenant] = n; n == 0 {
		delete(s.jobs, tenant)
	}
	return n
}

func (s *imageService) DeleteImage(ctx context.Context, req *v1.DeleteImageRequest) (*v1.DeleteImageResponse, error) {
	owner := imageOwner(ctx)
	err := s.Images.Remove(ctx, owner, req.Name)
	if errors.Is(err, images.ErrInUse) && s.Engine != nil {
		// Warm VMs hold their image too, and are nobody's to end.
		if image, gone := s.Images.Resolve(owner, req.Name); gone == nil {
			s.Engine.Unpool(image.Digest)
			err = s.Images.Remove(ctx, owner, req.Name)
		}
	}
	if err != nil {
		return nil, imageError(err)
	}
	s.audit(ctx, "image removed", "image", req.Name, "tenant", owner)
	return &v1.DeleteImageResponse{}, nil
}

func imageMessage(m images.Image) *v1.Image {
	return &v1.Image{
		Name: m.Name, Digest: m.Digest, SizeBytes: uint64(m.Size), Shared: m.Tenant == images.Shared, Source: m.Source,
		CreateTime: timestamppb.New(m.Created), User: m.User, WorkDir: m.WorkDir, Env: m.Env,
		Entrypoint: m.Entrypoint, Cmd: m.Cmd, HealthCommand: m.Health, Volumes: m.Volumes,
	}
}

// imageError leaves what it does not know to be logged as the daemon's own fault.
func imageError(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fault.DiskFull.Wrap(err, "the host's disk is full: free some space, or remove an image")
	}
	for _, known := range []struct {
		kind   error
		reason *fault.Reason
	}{
		{images.ErrTooLarge, fault.OverLimit},
		{images.ErrInvalid, fault.Invalid},
		{images.ErrNotFound, fault.ImageNotFound},
		{images.ErrInUse, fault.InUse},
		{images.ErrNotStock, fault.HostNotSetUp},
		{images.ErrRegistry, fault.RegistryFailed},
		{fs.ErrPermission, fault.NotAllowed},
	} {
		if !errors.Is(err, known.kind) {
			continue
		}
		if errors.As(err, new(*fs.PathError)) {
			return known.reason.Wrap(err, "the host failed at the image: %v", known.kind)
		}
		return known.reason.New("%v", err)
	}
	return err
}

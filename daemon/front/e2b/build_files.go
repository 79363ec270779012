package e2b

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/front/stall"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxUploads = 256
	uploadsDir = "/workspace/"
)

// uploads is the archives of a build's COPY steps. The SDKs send them before the steps,
// and the front has no disk, so they wait in a small session of the tenant's.
type uploads struct {
	caller
	// ctx has the credentials that asked for the build. An upload has only secret.
	ctx    context.Context
	secret string

	mu      sync.Mutex // guards the fields below, and is held while the session starts
	session string
	closed  bool
	byHash  map[string]archive
}

// archive is how an upload is known again, since weaker keys can use its session.
type archive struct {
	size   int64
	digest []byte
}

func newUploads(ctx context.Context, c caller) *uploads {
	return &uploads{caller: c, ctx: context.WithoutCancel(ctx), secret: rand.Text(), byHash: map[string]archive{}}
}

func (h *Handler) uploadURL(w http.ResponseWriter, r *http.Request, c caller) error {
	b, err := h.builds.find(r, c.Tenant)
	if err := cmp.Or(err, c.mayBuild(r.Context())); err != nil {
		return err
	}
	hash, scheme := r.PathValue("hash"), "http"
	if !filesHash.MatchString(hash) {
		return invalid("%.100q is not the hash of a COPY's files", hash)
	}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https"
	}
	return reply(w, http.StatusCreated, map[string]any{
		"present": b.files.check([]string{hash}) == nil, "url": fmt.Sprintf("%s://%s/uploads/%s/%s/%s", scheme, r.Host, b.id, b.files.secret, hash),
	})
}

func (h *Handler) upload(w http.ResponseWriter, r *http.Request) error {
	b, err := h.builds.find(r, nil)
	if err != nil || !hmac.Equal([]byte(r.PathValue("secret")), []byte(b.files.secret)) || !filesHash.MatchString(r.PathValue("hash")) {
		return errNoBuild
	}
	release, err := b.tenant.Reserve()
	if err != nil {
		return err
	}
	defer release()
	return b.files.put(r.PathValue("hash"), stall.Body(w, r.Body))
}

func (u *uploads) open() (client.Session, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return client.Session{}, errNoBuild
	}
	if u.session == "" {
		created, err := u.API.Sessions.CreateSession(u.ctx, &v1.CreateSessionRequest{Spec: &v1.SessionSpec{
			Image: "base", MemoryBytes: 256 << 20, Policy: "version: 1\n", IdleTimeout: durationpb.New(15 * time.Minute),
			Labels: map[string]string{sandboxLabel + ".uploads": labelFormat},
		}})
		if err != nil {
			return client.Session{}, err
		}
		u.session = created.Session.Id
	}
	return u.API.Session(u.session), nil
}

func (u *uploads) put(hash string, body io.Reader) error {
	session, err := u.open()
	if err != nil {
		return err
	}
	digest, size := sha256.New(), int64(0)
	err = session.WriteFile(u.ctx, uploadsDir+hash, "", nil, func(file io.Writer) (err error) {
		size, err = io.Copy(io.MultiWriter(file, digest), body)
		return err
	})
	if err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.byHash) == maxUploads {
		return invalid("a template has at most %d COPY steps", maxUploads)
	}
	u.byHash[hash] = archive{size, digest.Sum(nil)}
	return nil
}

func (u *uploads) get(hash string) (archive, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	found, ok := u.byHash[hash]
	if !ok {
		return found, invalid("the files of a COPY were not uploaded for this build: do not start two builds of one template at once")
	}
	return found, nil
}

func (u *uploads) check(hashes []string) error {
	for _, hash := range hashes {
		if _, err := u.get(hash); err != nil {
			return err
		}
	}
	return nil
}

// send begins a build, with these archives as its context.
func (u *uploads) send(ctx context.Context, stream v1.ImageService_BuildImageClient, request *v1.Build, hashes []string) error {
	if err := stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_Build{Build: request}}); err != nil {
		return err
	}
	packed := tar.NewWriter(client.StreamWriter(func(data []byte) error {
		return stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_Context{Context: data}})
	}))
	for _, hash := range hashes {
		if err := u.pack(ctx, packed, hash); err != nil {
			return err
		}
	}
	if err := packed.Close(); err != nil {
		return err
	}
	return stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_EndOfContext{EndOfContext: true}})
}

func (u *uploads) pack(ctx context.Context, packed *tar.Writer, hash string) error {
	want, err := u.get(hash)
	session, openErr := u.open()
	if err := cmp.Or(err, openErr); err != nil {
		return err
	}
	file, _, err := session.ReadFile(ctx, uploadsDir+hash, "")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := packed.WriteHeader(&tar.Header{Name: hash, Size: want.size, Mode: 0o644}); err != nil {
		return err
	}
	digest := sha256.New()
	if _, err := io.Copy(io.MultiWriter(packed, digest), io.LimitReader(file, want.size)); err != nil {
		return err
	}
	if !bytes.Equal(digest.Sum(nil), want.digest) {
		return status.Errorf(codes.DataLoss, "the files of a COPY were changed while they waited in session %s", session.ID)
	}
	return nil
}

// close can be repeated.
func (u *uploads) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.session != "" && !u.closed {
		u.discard(u.ctx, u.session)
	}
	u.closed = true
}

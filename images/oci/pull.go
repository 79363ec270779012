package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"glovebox/images/internal/failure"
)

const (
	stallTimeout = 2 * time.Minute
	userAgent    = "glovebox"
)

// Remote is an image in a registry, and how to reach it.
type Remote struct {
	Reference string
	// Credentials are all that the pull presents. Empty is anonymous: it
	// never looks for the host's.
	Credentials authn.AuthConfig
	// PlainHTTP allows a registry without TLS beyond loopback.
	PlainHTTP bool
}

func parseReference(reference string, plainHTTP bool) (name.Reference, error) {
	var options []name.Option
	if plainHTTP {
		options = append(options, name.Insecure)
	}
	ref, err := name.ParseReference(reference, options...)
	if err != nil || len(reference) > 1024 {
		// The text is not repeated: a URL pasted here may hold a password.
		return nil, failure.New(failure.ErrInvalid, "that is not an image reference: write it in lower case and without a scheme, as in registry.example.com/team/app:1.2")
	}
	return ref, nil
}

// DockerCredentials returns what this user's Docker or Podman login holds for a
// reference's registry. It runs the credential helper that the login names.
func DockerCredentials(ctx context.Context, reference string) (authn.AuthConfig, error) {
	ref, err := parseReference(reference, false)
	if err != nil {
		return authn.AuthConfig{}, nil //nolint:nilerr // It has no login, and the pull says what is wrong with it.
	}
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil {
		return authn.AuthConfig{}, fmt.Errorf("read the Docker login for %s: %w", ref.Context().RegistryStr(), err)
	}
	c, err := authn.Authorization(ctx, auth)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	return *c, nil
}

// pull downloads the linux/amd64 image that a reference names.
func pull(ctx context.Context, o Options, files *openFiles) (source, error) {
	r := o.Remote
	ref, err := parseReference(r.Reference, r.PlainHTTP)
	if err != nil {
		return source{}, err
	}
	base := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSHandshakeTimeout: 15 * time.Second,
		DisableCompression:  true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := o.Dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return stallConn{conn}, nil
		},
	}
	defer base.CloseIdleConnections()
	auth := authn.Anonymous
	if r.Credentials != (authn.AuthConfig{}) {
		auth = authn.FromConfig(r.Credentials)
	}
	guarded := tlsOnly{base, r.PlainHTTP}
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithTransport(guarded), remote.WithUserAgent(userAgent))
	if err != nil {
		return source{}, err
	}
	reg := &registry{puller: puller, transport: guarded, auth: auth, repo: ref.Context(), options: o, files: files}
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return source{}, reg.withFix(err)
	}
	var doc document
	if err := readDocument("manifest", section(top.Manifest), "", &doc); err != nil {
		return source{}, err
	}
	src, err := loadManifest(ctx, reg, doc, o)
	reference, _, _ := strings.Cut(r.Reference, "@")
	src.Name, src.Origin = r.Reference, reference+"@"+top.Digest.String()
	return src, err
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Refusal is a connection that we would not make.
type Refusal struct{ Reason string }

func (r Refusal) Error() string { return r.Reason }

// stallConn fails a read that gets nothing for stallTimeout.
type stallConn struct{ net.Conn }

func (c stallConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(p)
}

// tlsOnly stops the library from falling back to plain HTTP by itself, which
// it does for every private address.
type tlsOnly struct {
	next      http.RoundTripper
	plainHTTP bool
}

func (t tlsOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	host := req.URL.Hostname()
	addr, _ := netip.ParseAddr(host)
	if req.URL.Scheme != "https" && !t.plainHTTP && host != "localhost" && !addr.IsLoopback() {
		return nil, fmt.Errorf("%s is reached without TLS only with --plain-http", host)
	}
	return t.next.RoundTrip(req)
}

// registry asks for every blob by digest, so a manifest's own URLs are never followed.
type registry struct {
	puller    *remote.Puller
	transport http.RoundTripper
	auth      authn.Authenticator
	client    *http.Client // see blobClient
	repo      name.Repository
	options   Options
	files     *openFiles
}

func (r *registry) manifest(ctx context.Context, d v1.Descriptor) (*io.SectionReader, error) {
	got, err := r.puller.Get(ctx, r.repo.Digest(d.Digest.String()))
	if err != nil {
		return nil, r.withFix(err)
	}
	return section(got.Manifest), nil
}

func (r *registry) blob(ctx context.Context, d v1.Descriptor, step string) (*io.SectionReader, error) {
	body := &blobReader{ctx: ctx, registry: r, blob: d}
	defer body.Close()
	data, err := r.files.spool(r.options.Work, &capped{
		r.options.meter(ctx, body, step, d.Size), d.Size,
		failure.New(failure.ErrInvalid, "bad digest: the registry sent more than the %d bytes that the image says", d.Size),
	})
	if local := new(fs.PathError); err == nil || errors.Is(err, failure.ErrInvalid) || errors.As(err, &local) {
		return data, err
	}
	return nil, r.withFix(err)
}

// withFix names the cause and the fix. A registry's own words may echo what it
// was sent, so they are cut short and cleared of credentials.
func (r *registry) withFix(err error) error {
	host, text := r.repo.RegistryStr(), err.Error()
	c := r.options.Remote.Credentials
	for _, secret := range []string{c.Password, c.Auth, c.IdentityToken, c.RegistryToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	var refused Refusal
	var answer *transport.Error
	switch errors.As(err, &answer); {
	case errors.As(err, &refused):
		return failure.New(fs.ErrPermission, "the pull from %s was stopped: %s", host, refused.Reason)
	case answer != nil && (answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden):
		return failure.New(fs.ErrPermission, "%s refused access to %s: check the name, and log in with `docker login %[1]s`", host, r.repo.RepositoryStr())
	case answer != nil && answer.StatusCode == http.StatusNotFound:
		return failure.New(failure.ErrNotFound, "%s has no such image: check the name and the tag (%.300s)", host, text)
	case strings.Contains(text, "does not match requested digest"):
		return failure.New(failure.ErrInvalid, "bad digest from %s: %.300s", host, text)
	}
	return failure.New(failure.ErrRegistry, "pull from %s: %.500s", host, text)
}

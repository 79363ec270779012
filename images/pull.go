package images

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
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const (
	stallTimeout = 2 * time.Minute
	userAgent    = "glovebox"
)

// ErrRegistry means that a registry could not be reached, or failed.
var ErrRegistry = errors.New("registry failed")

// Remote is an image in a registry, and how to reach it.
type Remote struct {
	Reference string
	// Credentials are all that the pull presents. Empty is anonymous: Pull
	// never looks for the host's.
	Credentials authn.AuthConfig
	// PlainHTTP allows a registry without TLS beyond loopback.
	PlainHTTP bool
	// CheckAddress, if not nil, judges each address just before it is dialled:
	// the registry's, a token server's and a redirect's. The host's proxy is
	// then not used, since it would dial unchecked.
	CheckAddress func(netip.Addr) error
}

func parseReference(reference string, plainHTTP bool) (name.Reference, error) {
	var options []name.Option
	if plainHTTP {
		options = append(options, name.Insecure)
	}
	ref, err := name.ParseReference(reference, options...)
	if err != nil || len(reference) > 1024 {
		// The text is not repeated: a URL pasted here may hold a password.
		return nil, failf(ErrInvalid, "that is not an image reference: write it in lower case and without a scheme, as in registry.example.com/team/app:1.2")
	}
	return ref, nil
}

// DockerCredentials returns what this user's Docker or Podman login holds for a
// reference's registry. It runs the credential helper that the login names.
func DockerCredentials(ctx context.Context, reference string) (authn.AuthConfig, error) {
	ref, err := parseReference(reference, false)
	if err != nil {
		return authn.AuthConfig{}, nil //nolint:nilerr // It has no login, and Pull says what is wrong with it.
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

// Pull adds the linux/amd64 image that a registry reference names.
func (s *Store) Pull(ctx context.Context, r Remote, o Options) (Image, error) {
	ref, err := parseReference(r.Reference, r.PlainHTTP)
	if err != nil {
		return Image{}, err
	}
	if o.Name == "" {
		o.Name = r.Reference
	}
	base := r.transport()
	defer base.CloseIdleConnections()
	auth := authn.Anonymous
	if r.Credentials != (authn.AuthConfig{}) {
		auth = authn.FromConfig(r.Credentials)
	}
	guarded := tlsOnly{base, r.PlainHTTP}
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithTransport(guarded), remote.WithUserAgent(userAgent))
	if err != nil {
		return Image{}, err
	}
	reg := &registry{puller: puller, transport: guarded, auth: auth, repo: ref.Context(), credentials: r.Credentials}
	defer reg.files.close()
	return s.ingest(ctx, o, func(work string, o Options) (source, error) {
		reg.work, reg.options = work, o
		top, err := puller.Get(ctx, ref)
		if err != nil {
			return source{}, reg.explain(err)
		}
		var doc document
		if err := readDocument("manifest", section(top.Manifest), "", &doc); err != nil {
			return source{}, err
		}
		src, err := loadManifest(ctx, reg, doc, o)
		reference, _, _ := strings.Cut(r.Reference, "@")
		src.origin = reference + "@" + top.Digest.String()
		return src, err
	})
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func (r Remote) transport() *http.Transport {
	dialer := &net.Dialer{Timeout: 15 * time.Second}
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSHandshakeTimeout: 15 * time.Second,
		DisableCompression:  true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return stallConn{conn}, nil
		},
	}
	if r.CheckAddress != nil {
		t.Proxy = nil
		dialer.Control = func(_, address string, _ syscall.RawConn) error {
			to, err := netip.ParseAddrPort(address)
			if err == nil {
				err = r.CheckAddress(to.Addr())
			}
			if err != nil {
				return refusal{err.Error()}
			}
			return nil
		}
	}
	return t
}

// refusal is a connection that we would not make.
type refusal struct{ reason string }

func (r refusal) Error() string { return r.reason }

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
	puller      *remote.Puller
	transport   http.RoundTripper
	auth        authn.Authenticator
	client      *http.Client // see blobClient
	repo        name.Repository
	credentials authn.AuthConfig
	work        string
	options     Options
	files       openFiles
}

func (r *registry) manifest(ctx context.Context, d v1.Descriptor) (*io.SectionReader, error) {
	got, err := r.puller.Get(ctx, r.repo.Digest(d.Digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	return section(got.Manifest), nil
}

func (r *registry) blob(ctx context.Context, d v1.Descriptor, step string) (*io.SectionReader, error) {
	body := &blobReader{ctx: ctx, registry: r, blob: d}
	defer body.Close()
	data, err := r.files.spool(r.work, &capped{
		r.options.meter(ctx, body, step, d.Size), d.Size,
		failf(ErrInvalid, "bad digest: the registry sent more than the %d bytes that the image says", d.Size),
	})
	if local := new(fs.PathError); err == nil || errors.Is(err, ErrInvalid) || errors.As(err, &local) {
		return data, err
	}
	return nil, r.explain(err)
}

// explain names the cause and the fix. A registry's own words may echo what it
// was sent, so they are cut short and cleared of credentials.
func (r *registry) explain(err error) error {
	host, text := r.repo.RegistryStr(), err.Error()
	c := r.credentials
	for _, secret := range []string{c.Password, c.Auth, c.IdentityToken, c.RegistryToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	var refused refusal
	var answer *transport.Error
	switch errors.As(err, &answer); {
	case errors.As(err, &refused):
		return failf(fs.ErrPermission, "the pull from %s was stopped: %s", host, refused.reason)
	case answer != nil && (answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden):
		return failf(fs.ErrPermission, "%s refused access to %s: check the name, and log in with `docker login %[1]s`", host, r.repo.RepositoryStr())
	case answer != nil && answer.StatusCode == http.StatusNotFound:
		return failf(ErrNotFound, "%s has no such image: check the name and the tag (%.300s)", host, text)
	case strings.Contains(text, "does not match requested digest"):
		return failf(ErrInvalid, "bad digest from %s: %.300s", host, text)
	}
	return failf(ErrRegistry, "pull from %s: %.500s", host, text)
}

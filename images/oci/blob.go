package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"glovebox/internal/wait"
)

const (
	// maxBlobRetries bounds the retries in a row that bring no new byte. The wait
	// before each doubles.
	maxBlobRetries = 5
	firstRetryWait = 250 * time.Millisecond
	maxRedirects   = 10
)

// blobReader downloads a blob, and asks for the rest when the download breaks,
// which the registry library cannot do. It does not check the digest.
type blobReader struct {
	ctx      context.Context
	registry *registry
	blob     v1.Descriptor
	offset   int64
	body     io.ReadCloser // nil between two requests
}

func (b *blobReader) Read(p []byte) (int, error) {
	for retries := 0; ; retries++ {
		n, err := b.readOnce(p)
		if err == nil || errors.Is(err, io.EOF) {
			return n, err
		}
		b.Close()
		switch {
		case n > 0:
			return n, nil
		case b.offset == b.blob.Size:
			return 0, io.EOF
		case retries == maxBlobRetries || !worthRetrying(err):
			return 0, err
		}
		if err := wait.Sleep(b.ctx, firstRetryWait<<retries); err != nil {
			return 0, err
		}
	}
}

func (b *blobReader) readOnce(p []byte) (n int, err error) {
	if b.body == nil {
		if err := b.request(); err != nil {
			// A connection that closes without a reply is not the blob's end.
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return 0, err
		}
	}
	n, err = b.body.Read(p)
	b.offset += int64(n)
	return n, err
}

// request starts at the registry each time, since a token or a redirect's
// signature may have expired.
func (b *blobReader) request() error {
	client, err := b.registry.blobClient(b.ctx)
	if err != nil {
		return err
	}
	repo := b.registry.repo
	address := url.URL{Scheme: repo.Scheme(), Host: repo.RegistryStr(), Path: "/v2/" + repo.RepositoryStr() + "/blobs/" + b.blob.Digest.String()}
	req, err := http.NewRequestWithContext(b.ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	if b.offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", b.offset, b.blob.Size-1))
	}
	reply, err := client.Do(req)
	if failed := new(url.Error); errors.As(err, &failed) {
		return failed.Err // The URL may be a signed one.
	} else if err != nil {
		return err
	}
	b.body = reply.Body
	if err := transport.CheckError(reply, http.StatusOK, http.StatusPartialContent); err != nil {
		return err
	}
	// A registry need not honour a range, and then sends the whole blob.
	if reply.StatusCode == http.StatusOK {
		_, err = io.CopyN(io.Discard, b.body, b.offset)
	} else if !strings.HasPrefix(reply.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", b.offset)) {
		err = errors.New("the registry sent another part of a layer than was asked for")
	}
	return err
}

func (b *blobReader) Close() {
	if b.body != nil {
		b.body.Close()
		b.body = nil
	}
}

func worthRetrying(err error) bool {
	if answer := new(transport.Error); errors.As(err, &answer) {
		return answer.StatusCode >= 500 || answer.StatusCode == http.StatusRequestTimeout || answer.StatusCode == http.StatusTooManyRequests
	}
	return !errors.As(err, new(Refusal))
}

// blobClient logs in on its first use.
func (r *registry) blobClient(ctx context.Context) (*http.Client, error) {
	if r.client == nil {
		loggedIn, err := transport.NewWithContext(ctx, r.repo.Registry, r.auth, transport.NewUserAgent(r.transport, userAgent), []string{r.repo.Scope(transport.PullScope)})
		if err != nil {
			return nil, err
		}
		r.client = &http.Client{Transport: loggedIn, CheckRedirect: checkRedirect}
	}
	return r.client, nil
}

// checkRedirect holds a blob to the rule that the registry library has for manifests.
func checkRedirect(req *http.Request, via []*http.Request) error {
	host := req.URL.Hostname()
	addr, _ := netip.ParseAddr(host)
	switch {
	case len(via) > maxRedirects:
		return Refusal{fmt.Sprintf("it redirected more than %d times", maxRedirects)}
	case host != via[0].URL.Hostname() && addr.IsValid() && (addr.IsPrivate() || !addr.IsGlobalUnicast()):
		return Refusal{fmt.Sprintf("it redirected to the private address %s", addr)}
	}
	return nil
}

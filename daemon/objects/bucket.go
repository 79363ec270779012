package objects

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"glovebox/daemon/fault"
)

// requestTimeout bounds one object's transfer, with its retries.
const requestTimeout = time.Minute

// Location is where a fleet's objects are.
type Location struct {
	// URL is the service's, followed by the bucket and perhaps a prefix.
	URL    string
	Region string
	// Without these, the credentials are those of the machine's or the pod's IAM role.
	AccessKey, SecretKey string
}

// bucket is all that is asked of S3: to put, get and delete a whole object.
type bucket struct {
	client       *minio.Client
	name, prefix string
}

func openBucket(at Location) (*bucket, error) {
	u, err := url.Parse(at.URL)
	if err != nil {
		return nil, err
	}
	b := &bucket{}
	if b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/"); b.name == "" {
		return nil, fmt.Errorf("%s names no bucket: write it like https://s3.example.com/BUCKET, perhaps with a prefix after that", at.URL)
	}
	creds := credentials.NewStaticV4(at.AccessKey, at.SecretKey, "")
	if at.AccessKey == "" {
		creds = credentials.NewIAM("")
	}
	b.client, err = minio.New(u.Host, &minio.Options{Creds: creds, Secure: u.Scheme == "https", Region: cmp.Or(at.Region, "us-east-1"), MaxRetries: 4})
	return b, err
}

func (b *bucket) path(name string) string { return path.Join(b.prefix, name) }

func (b *bucket) put(ctx context.Context, name string, data []byte) error {
	return b.request(ctx, "store", name, func(ctx context.Context) error {
		_, err := b.client.PutObject(ctx, b.name, b.path(name), bytes.NewReader(data), int64(len(data)),
			minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true, DisableContentSha256: true})
		return err
	})
}

var errMissing = errors.New("it is missing")

// get returns at most limit bytes, or errMissing.
func (b *bucket) get(ctx context.Context, name string, limit int64) (data []byte, err error) {
	err = b.request(ctx, "return", name, func(ctx context.Context) error {
		body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.path(name), minio.GetObjectOptions{})
		if err == nil {
			defer body.Close()
			data, err = io.ReadAll(io.LimitReader(body, limit))
		}
		return err
	})
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok && response.Code == minio.NoSuchKey {
		return nil, errMissing
	}
	return data, err
}

func (b *bucket) remove(ctx context.Context, name string) error {
	return b.request(ctx, "remove", name, func(ctx context.Context) error {
		return b.client.RemoveObject(ctx, b.name, b.path(name), minio.RemoveObjectOptions{})
	})
}

func (b *bucket) request(ctx context.Context, verb, name string, do func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := do(bounded)
	if err == nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	why := "it does not answer"
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok {
		why = fmt.Sprintf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return fault.ObjectStoreFailing.Wrap(fmt.Errorf("%s/%s: %w", b.name, b.path(name), err), "the fleet's object store did not %s a file: %s", verb, why)
}

package oci

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images/internal/failure"
	"glovebox/internal/imagetest"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestPlainHTTPNeedsTheFlag(t *testing.T) {
	next := roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, io.EOF })
	for url, want := range map[string]bool{"https://10.0.0.1/": true, "http://10.0.0.1/": false, "http://registry.example.com/": false, "http://[::1]:5000/": true} {
		for _, flag := range []bool{false, true} {
			if _, err := (tlsOnly{next, flag}).RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)); errors.Is(err, io.EOF) != (want || flag) {
				t.Errorf("%s with the flag %t: %v", url, flag, err)
			}
		}
	}
}

func FuzzArchive(f *testing.F) {
	layer := imagetest.Tar(f, file("a", "1"))
	image := imagetest.Image(f, "amd64", v1.Config{}, layer)
	f.Add(imagetest.DockerArchive(f, map[string]v1.Image{"example.com/app:1": image}))
	f.Add(imagetest.TarFolder(f, imagetest.Layout(f, "app", image)))
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := archiveLayout(section(data))
		if err == nil {
			_, err = l.load(t.Context(), "", optionsWith(Limits{}))
		}
		if err != nil && !errors.Is(err, failure.ErrInvalid) && !errors.Is(err, failure.ErrTooLarge) {
			t.Fatalf("an error of no kind: %v", err)
		}
	})
}

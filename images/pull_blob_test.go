package images

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"glovebox/images/internal/check"
	"glovebox/internal/imagetest"
	"glovebox/internal/must"
)

// breakingWriter drops the connection after left bytes of a body.
type breakingWriter struct {
	http.ResponseWriter
	left int
}

func (w *breakingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; w.left == 0 {
		w.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestBrokenLayerDownloadIsResumed(t *testing.T) {
	t.Parallel()
	content := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	image := imageOf(t, entries{file("noise", string(content))})
	layers, err := image.Layers()
	must.Do(t, err)
	digest, err := layers[0].Digest()
	must.Do(t, err)
	compressed, err := layers[0].Compressed()
	must.Do(t, err)
	blob, err := io.ReadAll(compressed)
	must.Do(t, err)

	breakAt := func(n int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(&breakingWriter{w, n}, r, "", time.Time{}, bytes.NewReader(blob))
		}
	}
	whole := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(blob) }
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	// It would give the layer, from another host than the registry's.
	elsewhere, err := net.Listen("tcp", "127.0.0.2:0")
	must.Do(t, err)
	t.Cleanup(func() { elsewhere.Close() })
	go http.Serve(elsewhere, http.HandlerFunc(whole)) //nolint:errcheck // it ends with the test
	redirect := http.RedirectHandler("http://"+elsewhere.Addr().String(), http.StatusFound).ServeHTTP
	for name, c := range map[string]struct {
		// replies answer the requests in turn, and the last all the rest.
		replies []http.HandlerFunc
		starts  []int
		kind    error
		text    string
	}{
		"in pieces":         {replies: []http.HandlerFunc{breakAt(40_000)}, starts: []int{0, 40_000, 80_000}},
		"without ranges":    {replies: []http.HandlerFunc{breakAt(40_000), whole}, starts: []int{0, 40_000}},
		"after an outage":   {replies: []http.HandlerFunc{breakAt(60_000), status(503), hangUp, breakAt(60_000)}, starts: []int{0, 60_000, 60_000, 60_000}},
		"never":             {[]http.HandlerFunc{breakAt(10), hangUp}, nil, ErrRegistry, "layer 1: pull from"},
		"refused":           {[]http.HandlerFunc{breakAt(10), status(403)}, []int{0, 10}, fs.ErrPermission, "refused access"},
		"redirected inward": {[]http.HandlerFunc{breakAt(10), redirect}, []int{0, 10}, fs.ErrPermission, "private address"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			var starts []int
			reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, digest.Hex) {
					return false
				}
				mu.Lock()
				defer mu.Unlock()
				var start int
				_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &start)
				starts = append(starts, start)
				c.replies[min(len(starts), len(c.replies))-1](w, r)
				return true
			})
			s := newStore(t)
			got, err := s.Pull(t.Context(), Remote{Reference: reg.Push(t, "app:1", image), Credentials: login}, Options{})
			if c.kind != nil {
				check.WantError(t, err, c.kind, c.text)
				wantNothingStored(t, s)
			} else if must.Do(t, err); check.Command(t, "sqfscat", got.Path, "noise") != string(content) {
				t.Error("the file differs")
			}
			mu.Lock()
			defer mu.Unlock()
			if c.starts != nil && !slices.Equal(starts, c.starts) {
				t.Errorf("the requests started at %v, want %v", starts, c.starts)
			}
		})
	}
}

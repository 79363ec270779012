package e2b

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestRelayPingsThroughSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []string
		replies := []*string{new("late"), nil}
		err := relay(t.Context(), func() (*string, error) {
			reply := replies[0]
			if replies = replies[1:]; reply != nil {
				time.Sleep(150 * time.Second)
			}
			return reply, nil
		}, func(s *string) error {
			sent = append(sent, *s)
			return nil
		}, time.Minute, new("ping"))
		if err != nil || !slices.Equal(sent, []string{"ping", "ping", "late"}) {
			t.Errorf("sent %q: %v", sent, err)
		}
	})
}

func TestAFloodedWatchKeepsItsFirstChangesAndThenFails(t *testing.T) {
	var p polled
	p.gather(func() (*change, error) { return &change{Name: "f"}, nil }, func(*change) {})
	if taken, err := p.take(); err != nil || len(taken) == 0 || len(taken) > maxPending/changeCost {
		t.Errorf("took %d changes: %v", len(taken), err)
	}
	if _, err := p.take(); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("after them: %v", err)
	}
}

func TestAnUploadIsLimitedOnceUnpacked(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write(make([]byte, 1<<20)); errors.Join(err, w.Close()) != nil {
		t.Fatal("cannot pack")
	}
	r := httptest.NewRequest(http.MethodPost, "/files", &packed)
	r.Header.Set("Content-Encoding", "gzip")
	body, err := uploadBody(httptest.NewRecorder(), r, 100_000)
	if err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, body); err == nil || n != 100_000 {
		t.Errorf("read %d bytes: %v", n, err)
	}
}

func TestADownloadThatIsCutShortFails(t *testing.T) {
	for _, encoding := range []string{"", "gzip"} {
		r := httptest.NewRequest(http.MethodGet, "/files", nil)
		r.Header.Set("Accept-Encoding", encoding)
		if err := send(httptest.NewRecorder(), r, strings.NewReader("half"), 8); err == nil {
			t.Errorf("encoding %q: no error", encoding)
		}
	}
}

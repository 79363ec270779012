// Package stall ends an HTTP request whose client stops sending or reading, however
// long the whole of it takes.
package stall

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"
)

// limit is how long a client may take over the next part of a body.
const limit = 2 * time.Minute

// Body is a request's body, with each read timed.
func Body(w http.ResponseWriter, body io.ReadCloser) io.ReadCloser {
	return timedBody{body, http.NewResponseController(w)}
}

type timedBody struct {
	io.ReadCloser
	control *http.ResponseController
}

func (b timedBody) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(limit))
	n, err := b.ReadCloser.Read(p)
	// On HTTP/1 a deadline that outlives the body would cancel the request.
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

// Writer times each write. A pause between two may be of any length.
type Writer struct{ http.ResponseWriter }

func (w Writer) Write(p []byte) (int, error) {
	defer w.timed()()
	return w.ResponseWriter.Write(p)
}

// FlushError is for http.ResponseController.
func (w Writer) FlushError() error {
	defer w.timed()()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Unwrap is for http.ResponseController.
func (w Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w Writer) timed() (stop func()) {
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(limit))
	return func() { _ = control.SetWriteDeadline(time.Time{}) }
}

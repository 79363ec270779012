package e2b

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"

	"glovebox/daemon/front/stall"
)

// headSize is read before a download's headers are sent. A file that ends within
// it has an exact length, which the sizes in /proc and /sys are not.
const headSize = 64 << 10

// transferQuery returns the path and the user of a download or an upload.
func transferQuery(r *http.Request) (name, user string, err error) {
	query, err := readQuery(r, "path", "username", "signature", "signature_expiration")
	return query.Get("path"), fileUser(query.Get("username")), err
}

func download(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	name, user, err := transferQuery(r)
	if err != nil {
		return err
	}
	file, info, err := s.session().ReadFile(r.Context(), s.resolve(name), user)
	if err != nil {
		return err
	}
	defer file.Close()
	var head bytes.Buffer
	length, err := io.CopyN(&head, file, headSize)
	var body io.Reader = &head
	switch claimed := int64(info.GetSize()); {
	case errors.Is(err, io.EOF):
	case err != nil:
		return err
	case claimed >= length:
		length, body = claimed, io.LimitReader(io.MultiReader(&head, file), claimed)
	default:
		length, body = -1, http.MaxBytesReader(nil, io.NopCloser(io.MultiReader(&head, file)), int64(s.Spec.DiskBytes))
	}

	// The guest chose these bytes, so no browser may run them.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Security-Policy", "sandbox")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	if err := send(stall.Writer{ResponseWriter: w}, r, body, length); err != nil {
		// Only a broken connection tells the client that the file is not whole.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// send writes a body of this length, which is negative if unknown.
func send(w http.ResponseWriter, r *http.Request, body io.Reader, length int64) (err error) {
	var sent int64
	// Clients offer gzip among others by habit. Alone, it is the SDKs' gzip option.
	if r.Header.Get("Accept-Encoding") == "gzip" && length != 0 {
		w.Header().Set("Content-Encoding", "gzip")
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // only a level can be wrong
		if sent, err = io.Copy(packed, body); err == nil && sent >= length {
			err = packed.Close()
		}
	} else {
		if length >= 0 {
			w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
		}
		if r.Method == http.MethodHead {
			return nil
		}
		sent, err = io.Copy(w, body)
	}
	if err == nil && sent < length {
		return io.ErrUnexpectedEOF
	}
	return err
}

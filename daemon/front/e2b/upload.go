package e2b

import (
	"compress/gzip"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	v1 "glovebox/proto/glovebox/v1"

	"glovebox/daemon/front/stall"
)

const (
	maxUploadFiles = 10_000
	uploadChunk    = 256 << 10
)

type written struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}

// upload takes one file as the body, or several as a form. Each changes only if
// all of it arrives.
func upload(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	name, user, err := transferQuery(r)
	if err != nil {
		return err
	}
	for header := range r.Header {
		if strings.HasPrefix(header, "X-Metadata-") {
			return unsupported("file metadata", "write the file without it")
		}
	}
	body, err := uploadBody(w, r, int64(s.Spec.DiskBytes))
	if err != nil {
		return err
	}
	var files []written
	store := func(name string, content io.Reader) error {
		if name == "" {
			return invalid("name the file, with the query parameter path or a form's filename")
		}
		info, err := s.store(r, s.resolve(name), user, content)
		files = append(files, written{path.Base(info.GetPath()), info.GetPath(), "file"})
		return err
	}
	switch kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind {
	case "application/octet-stream":
		err = store(name, body)
	case "multipart/form-data":
		err = readForm(multipart.NewReader(body, parameters["boundary"]), name, store)
	default:
		err = invalid("send a file as application/octet-stream, or as the field \"file\" of multipart/form-data")
	}
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, files)
}

// uploadBody is limited both before and after it is unpacked.
func uploadBody(w http.ResponseWriter, r *http.Request, limit int64) (io.Reader, error) {
	if r.ContentLength > limit {
		return nil, bodyError(&http.MaxBytesError{Limit: limit})
	}
	body := http.MaxBytesReader(w, stall.Body(w, r.Body), limit)
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return body, nil
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return nil, bodyError(err)
		}
		return http.MaxBytesReader(w, unpacked, limit), nil
	default:
		return nil, unsupported(fmt.Sprintf("Content-Encoding %.40q", encoding), "use gzip or none")
	}
}

// readForm stores a form's one file at only, or else each at its filename.
func readForm(form *multipart.Reader, only string, store func(name string, content io.Reader) error) error {
	for count := 0; ; count++ {
		part, err := form.NextRawPart()
		// A form that is cut short gives an error that wraps io.EOF.
		switch end := err == io.EOF; {
		case end && count > 0:
			return nil
		case end:
			return invalid("the form has no field \"file\"")
		case err != nil:
			return bodyError(err)
		case part.FormName() != "file":
			return invalid("the form's field %.64q is not supported by Glovebox: send only \"file\"", part.FormName())
		case only != "" && count > 0:
			return invalid("the query names one path, and the form has more than one file")
		case count == maxUploadFiles:
			return invalid("a form has at most %d files, and those were written", maxUploadFiles)
		}
		name := only
		if name == "" {
			// Part.FileName would drop the directories.
			_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
			name = formEscapes.Replace(parameters["filename"])
		}
		if err := checkText("a filename", name); err != nil {
			return err
		}
		if err := store(name, part); err != nil {
			return err
		}
	}
}

// formEscapes undoes what HTML's rules for forms do to a filename.
var formEscapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

func (s *sandbox) store(r *http.Request, name, user string, content io.Reader) (*v1.FileInfo, error) {
	// Returning early ends the request, whose cancellation tells the guest that
	// the data is not whole.
	stream, err := s.API.Files.WriteFile(r.Context())
	if err != nil {
		return nil, err
	}
	next := &v1.WriteFileRequest{SessionId: s.Id, Path: name, User: user}
	for {
		if next.Data, err = io.ReadAll(io.LimitReader(content, uploadChunk)); err != nil {
			return nil, bodyError(err)
		}
		// When Send fails, the reason comes with the reply.
		if stream.Send(next) != nil || len(next.Data) < uploadChunk {
			done, err := stream.CloseAndRecv()
			return done.GetInfo(), err
		}
		next = &v1.WriteFileRequest{}
	}
}

package httpapi

import (
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"glovebox/daemon/fault"
)

// These two forms need none of Connect's framing, which curl and a browser's fetch lack.

// uploadChunk is the most of an upload in one message.
const uploadChunk = 256 << 10

// dataField is where a client's stream carries its bytes, or nil if it has none.
func (m *method) dataField() protoreflect.FieldDescriptor {
	fields := m.Input().Fields()
	if !m.IsStreamingClient() {
		return nil
	} else if data := fields.ByName("data"); data != nil {
		return data
	}
	return fields.ByName("context")
}

// plainStream takes the body as a stream's one request.
func (c *call) plainStream(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fault.OverLimit.New("a request has at most %d MiB of JSON: send more with PUT", maxMessage>>20)
	} else if err != nil {
		return err
	}
	return c.answerPlainly(w, r, body, func() ([]byte, error) { return nil, io.EOF })
}

// upload takes the first request from the query, and the body as the data of the rest.
func (c *call) upload(w http.ResponseWriter, r *http.Request) error {
	if !r.URL.Query().Has("message") {
		return fault.Invalid.New("a PUT needs its first %s as JSON, in the query parameter \"message\"", c.Input().Name())
	}
	chunk, field := make([]byte, uploadChunk), c.dataField().Number()
	return c.answerPlainly(w, r, []byte(r.URL.Query().Get("message")), func() ([]byte, error) {
		for {
			// An error that comes with data comes again at the next read.
			n, err := r.Body.Read(chunk)
			if n > 0 {
				return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), chunk[:n]), nil
			} else if errors.Is(err, io.EOF) {
				return nil, err
			} else if err != nil {
				return nil, connect.NewError(connect.CodeAborted, err)
			}
		}
	})
}

// answerPlainly writes a line of JSON for each reply. An error after the first is a last line.
func (c *call) answerPlainly(w http.ResponseWriter, r *http.Request, firstJSON []byte, later func() ([]byte, error)) error {
	first, err := c.fromJSON(firstJSON)
	if err != nil {
		return err
	}
	c.isJSON = true
	begun, answered := false, false
	err = c.relay(r.Context(), func() ([]byte, error) {
		if begun {
			return later()
		}
		begun = true
		return first, nil
	}, func(reply *[]byte) error {
		if !answered {
			answered = true
			if w.Header().Set("Content-Type", "application/json"); c.IsStreamingServer() {
				w.Header().Set("Content-Type", "application/jsonl")
			}
		}
		_, err := w.Write(append(*reply, '\n'))
		return errors.Join(err, c.control.Flush())
	})
	if err == nil || !answered {
		return err
	}
	// The client has left if these fail.
	_, _ = io.WriteString(w, `{"error":`)
	_ = connect.NewErrorWriter().Write(bodyOnly{w}, r, connectError(err))
	_, _ = io.WriteString(w, "}\n")
	return nil
}

// bodyOnly drops the status and the headers of a response that has begun.
type bodyOnly struct{ io.Writer }

func (bodyOnly) Header() http.Header { return http.Header{} }
func (bodyOnly) WriteHeader(int)     {}

// Package httpapi serves glovebox.v1 over HTTP, by the Connect protocol and in two
// plainer forms. It knows no method: it reads them from the protos, and passes each
// call to the engine with the caller's key.
package httpapi

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"glovebox/daemon/fault"
	"glovebox/daemon/front/stall"
	"glovebox/daemon/front/tenants"
	"glovebox/internal/transport"
)

// maxMessage leaves room for the base64 of the largest request.
const maxMessage = 2 * transport.MaxRequest

var connectOptions = connect.WithHandlerOptions(
	connect.WithCodec(bytesCodec("proto")), connect.WithCodec(bytesCodec("json")), connect.WithCodec(bytesCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessage),
	// Without compression a message holds no more than was read of it.
	connect.WithCompression("gzip", nil, nil),
)

type handler struct {
	tenants *tenants.Table
	methods map[string]*method
	errors  *connect.ErrorWriter
}

// method is one of glovebox.v1's.
type method struct {
	protoreflect.MethodDescriptor
	path    string
	connect http.Handler
}

// New returns a handler with every method.
func New(table *tenants.Table) http.Handler {
	h := &handler{tenants: table, methods: map[string]*method{}, errors: connect.NewErrorWriter(connectOptions)}
	protoregistry.GlobalFiles.RangeFilesByPackage("glovebox.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				m := newMethod(methods.Get(j))
				h.methods[m.path] = m
			}
		}
		return true
	})
	return h
}

type callKey struct{}

func newMethod(descriptor protoreflect.MethodDescriptor) *method {
	m := &method{MethodDescriptor: descriptor, path: fmt.Sprintf("/%s/%s", descriptor.Parent().FullName(), descriptor.Name())}
	if m.IsStreamingClient() || m.IsStreamingServer() {
		// All three kinds of stream look alike on the wire.
		m.connect = connect.NewBidiStreamHandler(m.path, func(ctx context.Context, stream *connect.BidiStream[[]byte, []byte]) error {
			c := ctx.Value(callKey{}).(*call)
			return connectError(c.relay(ctx, c.decoding(stream.Receive), stream.Send))
		}, connectOptions)
		return m
	}
	m.connect = connect.NewUnaryHandlerSimple(m.path, func(ctx context.Context, request *[]byte) (reply *[]byte, err error) {
		c := ctx.Value(callKey{}).(*call)
		err = c.relay(ctx, c.decoding(func() (*[]byte, error) { return request, nil }), func(message *[]byte) error {
			reply = message
			return nil
		})
		return reply, connectError(err)
	}, connectOptions)
	return m
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Any page may call with a key that it has. With "*" a browser lets no other origin send a cookie.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Access-Control-Expose-Headers", "*")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if r.Method == http.MethodOptions {
		w.Header().Set("Access-Control-Allow-Methods", "POST, PUT")
		w.Header().Set("Access-Control-Allow-Headers", "Authorization, *")
		w.Header().Set("Access-Control-Max-Age", "7200")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	err := h.serve(w, r)
	if status.Code(err) == codes.Unauthenticated {
		// A stream's status is 200 even so, and the front slows bad keys by this header too.
		w.Header().Set("Grpc-Status", strconv.Itoa(int(codes.Unauthenticated)))
	}
	if err != nil {
		_ = h.errors.Write(w, r, connectError(err)) // the client has left
	}
}

// serve returns only an error that it has not answered with.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) error {
	m := h.methods[r.URL.Path]
	if m == nil {
		return fault.Unsupported.New("this server has no method %.128q: POST to a path like /glovebox.v1.SessionService/ListSessions", r.URL.Path)
	}
	credentials := metadata.MD{}
	for _, name := range []string{"authorization", "x-api-key", transport.TenantHeader} {
		if value := r.Header.Get(name); !transport.IsHeaderValue(value) {
			return fault.BadKey.New("the header %s is too long, or is not ASCII", name)
		} else if value != "" {
			credentials.Set(name, value)
		}
	}
	ctx := metadata.NewOutgoingContext(r.Context(), credentials)
	tenant, release, err := h.tenants.Admit(ctx)
	if err != nil {
		return err
	}
	defer release()
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // one that is malformed is refused below
	c := &call{
		method: m, conn: tenant.Conn, isJSON: strings.HasSuffix(mediaType, "json"),
		requests: tenant.NewHold(), replies: tenant.NewHold(), control: http.NewResponseController(w),
	}
	defer c.requests.Release()
	defer c.replies.Release()
	r = r.WithContext(context.WithValue(ctx, callKey{}, c))
	if r.Body = c.requests.Body(r.Body); !m.IsStreamingClient() {
		r.Body = stall.Body(w, r.Body)
	} else {
		_ = c.control.EnableFullDuplex() // HTTP/2 always is
	}
	isStream := m.IsStreamingClient() || m.IsStreamingServer()
	switch {
	case r.Method == http.MethodPut && m.dataField() != nil:
		return c.upload(w, r)
	case r.Method != http.MethodPost:
		return fault.Invalid.New("%s takes a POST", m.Name())
	case isStream && mediaType == "application/json":
		return c.plainStream(w, r)
	case !strings.HasPrefix(mediaType, "application/") || !c.isJSON && !strings.Contains(mediaType, "proto") && !strings.Contains(mediaType, "grpc"):
		return fault.Invalid.New("the body is %.64q: send JSON, with Content-Type: application/json", mediaType)
	}
	// Connect keeps streams in both directions from HTTP/1, on which they work here.
	r.ProtoMajor = 2
	m.connect.ServeHTTP(w, r)
	return nil
}

// connectError keeps a status's details, among which is its reason.
func connectError(err error) error {
	s, isStatus := status.FromError(err)
	if err == nil || !isStatus {
		return err
	}
	converted := connect.NewError(connect.Code(s.Code()), errors.New(s.Message()))
	for _, packed := range s.Proto().Details {
		if detail, err := connect.NewErrorDetail(packed); err == nil {
			converted.AddDetail(detail)
		}
	}
	return converted
}

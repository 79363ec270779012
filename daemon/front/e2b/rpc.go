package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"glovebox/daemon/front/stall"
	"glovebox/daemon/front/tenants"
)

const (
	// maxMessage bounds one Connect message, whose bytes are in base64.
	maxMessage       = 16 << 20
	defaultKeepAlive = 50 * time.Second
)

// jsonCodec reads and writes plain structs in the shape of protobuf's JSON,
// which is the only encoding that the SDKs use.
type jsonCodec string

func (c jsonCodec) Name() string                { return string(c) }
func (jsonCodec) Marshal(m any) ([]byte, error) { return json.Marshal(m) }
func (jsonCodec) Unmarshal(data []byte, m any) error {
	return decode(data, m)
}

var rpcOptions = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessage),
	// The SDKs do not compress, and without it a message holds what was read of it.
	connect.WithCompression("gzip", nil, nil),
)

// empty is a message with no fields.
type empty struct{}

// call is a Connect call into a sandbox.
type call struct {
	*sandbox
	// user is empty for the sandbox's own.
	user      string
	keepAlive time.Duration
	hold      *tenants.Hold
}

type callKey struct{}

func (h *Handler) serveRPC(procedure string, handler http.Handler, endless bool) {
	h.inside("POST "+procedure, func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		c := call{sandbox: s, keepAlive: defaultKeepAlive, hold: s.NewHold()}
		defer c.hold.Release()
		c.user, _, _ = r.BasicAuth()
		if err := checkText("the user", c.user); err != nil {
			return err
		}
		if n, err := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && n > 0 {
			c.keepAlive = time.Duration(n) * time.Second
		}
		r = r.WithContext(context.WithValue(r.Context(), callKey{}, c))
		if r.Body = c.hold.Body(r.Body); !endless {
			r.Body = stall.Body(w, r.Body)
		}
		handler.ServeHTTP(w, r)
		return nil
	})
}

// run gives serve its call, and turns its error into Connect's, whose codes are gRPC's.
func (h *Handler) run(ctx context.Context, serve func(call) error) error {
	c := ctx.Value(callKey{}).(call)
	err := serve(c)
	var own *connect.Error
	if err == nil || errors.As(err, &own) {
		return err
	}
	s := h.public(c.asNotRunning(ctx, err))
	return connect.NewError(connect.Code(s.Code()), errors.New(s.Message()))
}

func unary[Request, Reply any](h *Handler, procedure string, serve func(call, context.Context, *Request) (*Reply, error)) {
	h.serveRPC(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, req *Request) (out *Reply, err error) {
		err = h.run(ctx, func(c call) error {
			out, err = serve(c, ctx, req)
			return err
		})
		return out, err
	}, rpcOptions), false)
}

func streamOut[Request, Reply any](h *Handler, procedure string, serve func(call, context.Context, *Request, func(*Reply) error) error) {
	h.serveRPC(procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, req *Request, out *connect.ServerStream[Reply]) error {
		return h.run(ctx, func(c call) error { return serve(c, ctx, req, out.Send) })
	}, rpcOptions), false)
}

func streamIn[Request any](h *Handler, procedure string, serve func(call, context.Context, *connect.ClientStream[Request]) error) {
	h.serveRPC(procedure, connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, in *connect.ClientStream[Request]) (*empty, error) {
		return &empty{}, h.run(ctx, func(c call) error { return serve(c, ctx, in) })
	}, rpcOptions), true)
}

// relay sends what next returns, and ping after each silence of period, until
// either fails or next returns nil. Ending ctx must make next return.
func relay[Reply any](ctx context.Context, next func() (*Reply, error), send func(*Reply) error, period time.Duration, ping *Reply) error {
	type result struct {
		reply *Reply
		err   error
	}
	results := make(chan result)
	go func() {
		for {
			reply, err := next()
			select {
			case results <- result{reply, err}:
			case <-ctx.Done():
				return
			}
			if reply == nil || err != nil {
				return
			}
		}
	}()
	for silence := time.NewTimer(period); ; silence.Reset(period) {
		r := result{reply: ping}
		select {
		case r = <-results:
		case <-silence.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		if r.reply == nil || r.err != nil {
			return r.err
		}
		if err := send(r.reply); err != nil {
			return err
		}
	}
}

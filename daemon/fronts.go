package daemon

import (
	"net/http"

	"google.golang.org/grpc"

	"glovebox/daemon/api"
	"glovebox/daemon/front/e2b"
	"glovebox/daemon/front/mcp"
)

// fronts makes the handler of each HTTP listener, by its name in
// config.Config.Listeners.
var fronts = map[string]func(*Daemon) (http.Handler, error){
	"e2b":     newE2B,
	"mcp":     keyed(mcp.NewHandler),
	"metrics": func(d *Daemon) (http.Handler, error) { return d.metrics.Handler(), nil },
}

// keyed is for a front that is a client of the API, and passes on each request's key.
func keyed(newHandler func(grpc.ClientConnInterface) http.Handler) func(*Daemon) (http.Handler, error) {
	return func(d *Daemon) (http.Handler, error) {
		conn, err := d.Keyed()
		if err != nil {
			return nil, err
		}
		d.onClose(conn.Close)
		return newHandler(conn), nil
	}
}

// newE2B vouches for keys by their ids, since a call into a sandbox carries only
// a token that was given to one.
func newE2B(d *Daemon) (http.Handler, error) {
	handler, err := e2b.New(e2b.Config{
		Access: d.api.Access, Store: d.api.Store, StateDir: string(d.Config.StateDir), Logger: d.Logger.Named("e2b"),
		Dial:      func() (*grpc.ClientConn, error) { return d.api.Connect(api.ListenerAuth{TrustKeyID: true}) },
		KeyHeader: api.KeyIDHeader,
	})
	if err != nil {
		return nil, err
	}
	d.onClose(handler.Close)
	return handler, nil
}

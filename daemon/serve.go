package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/api"
	"glovebox/internal/version"
)

// linger is how long a stream with no end of its own holds up a shutdown.
const linger = 5 * time.Second

// Serve answers on the socket and the configured ports until ctx ends, and then
// finishes the requests in flight. It needs the mode Serving.
func (d *Daemon) Serve(ctx context.Context) error {
	l := d.listeners
	failed := make(chan error, len(l.ports)+1)
	start := func(name string, serve func() error) {
		go func() { failed <- fmt.Errorf("the %s listener stopped: %w", name, serve()) }()
	}
	var web []*http.Server
	for name, p := range l.ports {
		if name == "api" {
			start(name, func() error { return d.api.Serve(p, api.ListenerAuth{TLS: p.tls}) })
		} else {
			server, err := d.webServer(name, p)
			if err != nil {
				return fmt.Errorf("start the %s listener: %w", name, err)
			}
			web = append(web, server)
			start(name, func() error {
				if p.tls != nil {
					return server.ServeTLS(p, "", "")
				}
				return server.Serve(p)
			})
		}
		d.Logger.Info("listening", "listener", name, "address", p.Addr().String(), "tls", p.tls != nil)
	}
	start("socket", func() error { return d.api.Serve(l.socket, api.ListenerAuth{Peers: true, Group: l.group}) })
	d.Logger.Info("ready", "version", version.Version, "vmm", d.api.VMM.Name, "vmm_version", d.api.VMM.Version, "state_dir", string(d.Config.StateDir))
	d.notify("READY=1")

	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	d.notify("STOPPING=1")
	d.Logger.Info("stopping; sessions keep running")
	d.shutDown(web)
	return err
}

func (d *Daemon) webServer(name string, p port) (*http.Server, error) {
	handler, err := fronts[name](d)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler:           handler,
		TLSConfig:         p.tls,
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          d.Logger.Named(name).StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	d.onClose(server.Close)
	return server, nil
}

// shutDown lets the fronts go first, since one of their requests may need
// several more calls.
func (d *Daemon) shutDown(web []*http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(d.Config.ShutdownTimeout))
	defer cancel()
	end := time.Now().Add(linger)
	wait := func(until time.Time) {
		ctx, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		var all sync.WaitGroup
		for _, server := range web {
			all.Go(func() { _ = server.Shutdown(ctx) }) // Close ends what is left
		}
		all.Wait()
	}
	wait(end)
	d.api.Shutdown(ctx, time.Until(end))
	wait(time.Now().Add(time.Second)) // for the replies to the last calls
}

// notify tells systemd of a change of state, when it started this process.
func (d *Daemon) notify(state string) {
	path := os.Getenv("NOTIFY_SOCKET")
	if path == "" {
		return
	}
	conn, err := net.Dial("unixgram", path)
	if err == nil {
		_, err = conn.Write([]byte(state))
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		d.Logger.Warn("cannot notify systemd", "error", err)
	}
}

package sessioncmd

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newForward(a *app.App) *cobra.Command {
	var address string
	cmd := sessionCommand(a, "forward [flags] SESSION [LOCAL:]PORT...", "Reach ports on the guest's loopback from this machine", 1, app.AnyNumber,
		func(cmd *cobra.Command, s client.Session, pairs []string) error {
			info, err := s.Info(cmd.Context())
			if err != nil {
				return err
			}
			if info.State == v1.SessionState_SESSION_STATE_ENDED {
				return fmt.Errorf("session %s has ended: %s", s.ID, info.Reason)
			}
			in := interrupt.Catch(cmd.Context())
			group, ctx := errgroup.WithContext(in.Context)
			for _, pair := range pairs {
				listener, port, err := listenFor(address, pair)
				if err != nil {
					return err
				}
				context.AfterFunc(ctx, func() { listener.Close() })
				if a.JSON {
					_ = output.JSON(cmd.OutOrStdout(), map[string]any{"address": listener.Addr().String(), "port": port})
				} else {
					fmt.Fprintf(cmd.OutOrStdout(), "%s -> %d\n", listener.Addr(), port)
				}
				group.Go(func() error { return forwardAll(ctx, s, listener, port) })
			}
			group.Go(func() error {
				if err := s.Follow(ctx, 0, func(*v1.Event) error { return nil }, "state_changed"); err != nil {
					return err
				}
				return fmt.Errorf("session %s has ended", s.ID)
			})
			return in.Or(group.Wait())
		})
	cmd.Long = "Listen on LOCAL, and carry each connection to PORT in the guest, until Ctrl-C or\nthe session's end. LOCAL is PORT unless given; 0 takes a free one."
	cmd.Example = "  glovebox session forward $id 8000\n  glovebox session forward $id 8080:80 0:5432"
	cmd.Flags().StringVar(&address, "address", "127.0.0.1", "the `IP` to listen on")
	return cmd
}

func listenFor(address, pair string) (*net.TCPListener, uint32, error) {
	local, remote, found := strings.Cut(pair, ":")
	if !found {
		remote = local
	}
	port, err := strconv.ParseUint(remote, 10, 16)
	if _, localErr := strconv.ParseUint("0"+local, 10, 16); err != nil || localErr != nil || port == 0 {
		return nil, 0, fmt.Errorf("%q is not a port or a pair of ports: write it like 8000 or 8080:80", pair)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(address, local))
	if err != nil {
		return nil, 0, fmt.Errorf("%w; choose another local port, or a free one with 0:%d", err, port)
	}
	return listener.(*net.TCPListener), uint32(port), nil
}

func forwardAll(ctx context.Context, s client.Session, listener *net.TCPListener, port uint32) error {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return err
		}
		go func() {
			if err := s.Forward(ctx, conn, port); err != nil && ctx.Err() == nil {
				output.Notef("port %d: %s", port, client.Message(err))
			}
		}()
	}
}

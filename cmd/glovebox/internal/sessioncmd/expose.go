package sessioncmd

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newExpose(a *app.App) *cobra.Command {
	var list, remove bool
	var lifetime input.Duration
	req := &v1.CreateLinkRequest{}
	cmd := sessionCommand(a, "expose [flags] SESSION [PORT]", "Make a link to a web server in a session", 0, 1, func(cmd *cobra.Command, s client.Session, args []string) error {
		switch {
		case list && len(args) == 0:
			return listLinks(a, cmd, s)
		case list || len(args) == 0:
			return errors.New("give a port to expose, or --list alone, or --rm with a port or a link's id")
		case remove:
			return removeLinks(cmd, s, args[0])
		}
		port, err := strconv.ParseUint(args[0], 10, 16)
		if err != nil || port == 0 {
			return fmt.Errorf("%.64q is not a port: give a number from 1 to 65535", args[0])
		}
		req.SessionId, req.Port, req.Lifetime = s.ID, uint32(port), lifetime.Proto()
		made, err := s.Links.CreateLink(cmd.Context(), req)
		if err != nil {
			return err
		}
		return a.Print(cmd, made, [][]any{{made.Url}})
	})
	cmd.Long = "Print a link to an HTTP server on a port of the guest's loopback. It needs `serve --ingress-listen`.\n" +
		"A private link has a token, which is shown only now. Every link ends with its session, and with the key that made it."
	cmd.Example = "  glovebox session expose $id 3000\n  glovebox session expose $id 3000 --public --lifetime 1d\n" +
		"  glovebox session expose $id --list\n  glovebox session expose $id --rm 3000"
	flags := cmd.Flags()
	flags.BoolVar(&req.Public, "public", false, "let anyone open it, with no token")
	flags.Var(&lifetime, "lifetime", "how long it works (default: 1h, or for a public one the session's life)")
	flags.StringVar(&req.HostHeader, "host-header", "", "send the server this `HOST`, such as localhost, in place of the link's")
	flags.BoolVar(&list, "list", false, "list the session's links")
	flags.BoolVar(&remove, "rm", false, "remove a port's links, or one link by its id")
	for _, making := range []string{"public", "lifetime", "host-header"} {
		cmd.MarkFlagsMutuallyExclusive("list", "rm", making)
	}
	return cmd
}

func listLinks(a *app.App, cmd *cobra.Command, s client.Session) error {
	reply, err := s.Links.ListLinks(cmd.Context(), &v1.ListLinksRequest{SessionId: s.ID})
	if err != nil {
		return err
	}
	rows := [][]any{{"ID", "PORT", "ACCESS", "EXPIRES", "BY", "URL"}}
	for _, l := range reply.Links {
		port, expires := "all", "-"
		if l.Port != 0 {
			port = fmt.Sprint(l.Port)
		}
		if l.ExpireTime != nil {
			expires = humanize.Time(l.ExpireTime.AsTime())
		}
		rows = append(rows, []any{l.Id, port, describe.LinkAccess(l), expires, l.Creator, cmp.Or(l.Url, "-")})
	}
	return a.Print(cmd, reply, rows)
}

func removeLinks(cmd *cobra.Command, s client.Session, portOrID string) error {
	reply, err := s.Links.ListLinks(cmd.Context(), &v1.ListLinksRequest{SessionId: s.ID})
	found := false
	for _, l := range reply.GetLinks() {
		if err == nil && (l.Id == portOrID || fmt.Sprint(l.Port) == portOrID) {
			found = true
			_, err = s.Links.DeleteLink(cmd.Context(), &v1.DeleteLinkRequest{SessionId: s.ID, LinkId: l.Id})
		}
	}
	if err == nil && !found {
		return fmt.Errorf("session %s has no link with the port or id %.64q: see `glovebox session expose %[1]s --list`", s.ID, portOrID)
	}
	return err
}

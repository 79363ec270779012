package sessioncmd

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/transfer"
	"glovebox/internal/client"
	"glovebox/internal/units"
	"glovebox/internal/workspace"
)

func newCopy(a *app.App) *cobra.Command {
	var t transfer.Copy
	cmd := a.DaemonCommand("cp [flags] SOURCE TARGET", "Copy a file or a directory into or out of a session", 2, 2,
		func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			fromID, from := splitGuestPath(args[0])
			toID, to := splitGuestPath(args[1])
			if (fromID == "") == (toID == "") {
				return errors.New("one of the two paths must be a session's: write it as SESSION:PATH, and a host path that has a colon as ./PATH")
			}
			if t.HostUser, err = workspace.InvokingUser(); err != nil {
				return err
			}
			in := interrupt.Catch(cmd.Context())
			t.Session = c.Session(fromID + toID)
			if toID != "" {
				t.Host, t.Guest = from, to
				err = t.In(in.Context)
				to = toID + ":" + t.Guest
			} else {
				t.Host, t.Guest = to, from
				err = t.Out(in.Context)
				to = t.Host
			}
			if err != nil {
				return in.Or(err)
			}
			if to == "-" {
				return nil
			}
			if a.JSON {
				return output.JSON(cmd.OutOrStdout(), map[string]any{"target": to, "bytes": t.Bytes()})
			}
			output.Notef("copied %s to %s", units.Bytes(t.Bytes()), to)
			return nil
		})
	cmd.Long = `Copy a file or a directory. One path is SESSION:PATH; a relative PATH starts at the
session's working directory. As with cp -r, a source goes inside a target directory
that exists, and DIR/. names a directory's contents. - is standard input or output.

Everything goes in, files that git ignores too. A directory comes out only into a
new or empty directory, with the same care as --out. Holes and hard links are kept.
If a file cannot be copied, the others still are, and the status is 125.`
	cmd.Example = "  glovebox session cp data.csv $id:\n  glovebox session cp $id:/workspace/dist ./dist\n  glovebox session cp $id:build.log - | tail"
	cmd.Flags().StringVarP(&t.GuestUser, "user", "u", "", "the guest's user (default: the session's)")
	return cmd
}

func splitGuestPath(argument string) (id, name string) {
	id, name, found := strings.Cut(argument, ":")
	if !found || id == "" || strings.Contains(id, "/") {
		return "", argument
	}
	if name == "" {
		name = "."
	}
	return id, name
}

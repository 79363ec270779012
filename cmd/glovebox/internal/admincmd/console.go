package admincmd

import (
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/access"
	"glovebox/internal/client"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Console makes `glovebox console`.
func Console(a *app.App) *cobra.Command {
	var scopeName, origin string
	var lifetime units.Duration
	cmd := a.DaemonCommand("console", "Print a link that signs a browser in to the web console, once", 0, 0, func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
		req := &v1.CreateSignInLinkRequest{}
		if cmd.Flags().Changed("scope") {
			if req.Scope, err = access.ParseScope(scopeName); err != nil {
				return err
			}
		}
		if cmd.Flags().Changed("lifetime") {
			req.Lifetime = durationpb.New(time.Duration(lifetime))
		}
		base, err := url.Parse(origin)
		if err != nil || origin != "" && (base.Host == "" || base.Scheme != "http" && base.Scheme != "https") {
			return fmt.Errorf("--url %q is not an address like https://glovebox.example.com", origin)
		}
		reply, err := c.Keys.CreateSignInLink(cmd.Context(), req)
		if err != nil {
			return err
		}
		if link, err := url.Parse(reply.Url); err == nil && origin != "" {
			link.Scheme, link.Host = base.Scheme, base.Host
			reply.Url = link.String()
		}
		if a.JSON {
			return output.Message(cmd.OutOrStdout(), reply)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), reply.Url)
		return err
	})
	cmd.Long = cmd.Short + ".\nWith GLOVEBOX_API_KEY the browser gets that key's rights. Otherwise a key is made for it, with yours."
	cmd.Flags().StringVar(&scopeName, "scope", "", "the new key's: read, use, approve or administer (default: your own)")
	addLifetimeFlag(cmd, &lifetime, "12h")
	cmd.Flags().StringVar(&origin, "url", "", "the `URL` at which the browser reaches the daemon, if through a proxy or a tunnel")
	app.AddTenantFlag(cmd)
	completeScopes(cmd)
	return cmd
}

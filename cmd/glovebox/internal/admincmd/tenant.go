// Package admincmd has the commands that manage tenants, keys and secrets, show
// usage, and drain the host.
package admincmd

import (
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Tenant makes `glovebox tenant`.
func Tenant(a *app.App) *cobra.Command {
	group := app.Group("tenant", "Manage tenants, their quotas and their policy ceilings")

	var flags tenantFlags
	create := a.StoreCommand("create NAME", "Create a tenant", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		tenant, _, err := flags.read(cmd, args[0])
		if err != nil {
			return err
		}
		reply, err := c.Tenants.CreateTenant(cmd.Context(), &v1.CreateTenantRequest{Tenant: tenant})
		if err != nil {
			return err
		}
		return a.Print(cmd, reply, tenantRows(reply.Tenant))
	})
	flags.register(create)

	update := a.StoreCommand("update NAME", "Change what the given flags name, and keep the rest", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		tenant, changed, err := flags.read(cmd, args[0])
		if err != nil {
			return err
		}
		if len(changed) == 0 {
			return errors.New("nothing to change: see `glovebox tenant update --help` for the flags")
		}
		reply, err := c.Tenants.UpdateTenant(cmd.Context(),
			&v1.UpdateTenantRequest{Tenant: tenant, UpdateMask: &fieldmaskpb.FieldMask{Paths: changed}})
		if err != nil {
			return err
		}
		return a.Print(cmd, reply, tenantRows(reply.Tenant))
	})
	flags.register(update)

	list := a.StoreCommand("list", "List tenants; --json adds their policies", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		all := &v1.ListTenantsResponse{}
		for req := (&v1.ListTenantsRequest{}); ; {
			page, err := c.Tenants.ListTenants(cmd.Context(), req)
			if err != nil {
				return err
			}
			all.Tenants = append(all.Tenants, page.Tenants...)
			if req.PageToken = page.NextPageToken; req.PageToken == "" {
				return a.Print(cmd, all, tenantRows(all.Tenants...))
			}
		}
	})
	list.Aliases = []string{"ls"}

	remove := a.StoreCommand("delete NAME", "Delete a tenant with its keys, secrets, images and journals", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Tenants.DeleteTenant(cmd.Context(), &v1.DeleteTenantRequest{Name: args[0]})
		return err
	})

	group.AddCommand(create, update, list, remove)
	return group
}

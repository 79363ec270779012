// Package admincmd has the commands that manage tenants, keys and secrets, show
// usage, and drain the host.
package admincmd

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	"glovebox/internal/units"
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

type tenantFlags struct {
	ceiling, defaultPolicy string
	sessions, vcpus        uint32
	memory, disk, lifetime string
	tokens                 uint64
	models                 []string
	operatorModelKey       bool
}

// tenantFields names the field that each flag sets.
var tenantFields = [][2]string{
	{"ceiling", "policy_ceiling"},
	{"default-policy", "default_policy"},
	{"max-sessions", "quota.sessions"},
	{"max-vcpus", "quota.vcpus"},
	{"max-memory", "quota.memory_bytes"},
	{"max-disk", "quota.disk_bytes"},
	{"max-lifetime", "quota.max_lifetime"},
	{"max-tokens", "quota.tokens"},
	{"models", "quota.models"},
	{"operator-model-key", "use_operator_model_key"},
}

func (t *tenantFlags) register(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&t.ceiling, "ceiling", "", "a policy `FILE` that the tenant's sessions can only narrow; \"\" is none")
	f.StringVar(&t.defaultPolicy, "default-policy", "", "the policy `FILE` of a session that names none; \"\" allows nothing")
	f.Uint32Var(&t.sessions, "max-sessions", 0, "sessions at once; 0 is no limit, as for each --max flag")
	f.Uint32Var(&t.vcpus, "max-vcpus", 0, "vCPUs of all running sessions")
	f.StringVar(&t.memory, "max-memory", "0", "memory of all running sessions, a `SIZE` such as 16GiB")
	f.StringVar(&t.disk, "max-disk", "0", "disks of all sessions, a `SIZE`")
	f.StringVar(&t.lifetime, "max-lifetime", "0", "the longest lifetime that a create or an extend may set, a `DURATION` such as 8h")
	f.Uint64Var(&t.tokens, "max-tokens", 0, "model tokens in all")
	f.StringSliceVar(&t.models, "models", nil, "models that tasks may use, as `PATTERNS` such as 'anthropic:*'; \"\" is any")
	f.BoolVar(&t.operatorModelKey, "operator-model-key", false, "let the tenant's tasks use the daemon's own model keys")
}

// read returns the tenant that the flags describe, and the fields that they set.
func (t *tenantFlags) read(cmd *cobra.Command, name string) (*v1.Tenant, []string, error) {
	var memory, disk units.Size
	var lifetime units.Duration
	ceiling, ceilingErr := input.Policy("--ceiling", t.ceiling)
	fallback, fallbackErr := input.Policy("--default-policy", t.defaultPolicy)
	err := cmp.Or(ceilingErr, fallbackErr,
		memory.UnmarshalText([]byte(t.memory)), disk.UnmarshalText([]byte(t.disk)), lifetime.UnmarshalText([]byte(t.lifetime)))
	if err != nil {
		return nil, nil, err
	}
	quota := &v1.Quota{Sessions: t.sessions, Vcpus: t.vcpus, MemoryBytes: uint64(memory), DiskBytes: uint64(disk), Tokens: t.tokens, Models: t.models}
	if lifetime != 0 {
		quota.MaxLifetime = durationpb.New(time.Duration(lifetime))
	}
	var changed []string
	for _, field := range tenantFields {
		if cmd.Flags().Changed(field[0]) {
			changed = append(changed, field[1])
		}
	}
	return &v1.Tenant{Name: name, Quota: quota, PolicyCeiling: ceiling, DefaultPolicy: fallback, UseOperatorModelKey: t.operatorModelKey}, changed, nil
}

func tenantRows(tenants ...*v1.Tenant) [][]any {
	rows := [][]any{{"NAME", "SESSIONS", "VCPUS", "MEMORY", "DISK", "LIFETIME", "TOKENS", "MODELS", "CEILING", "OPERATOR KEY"}}
	answer := map[bool]string{false: "no", true: "yes"}
	for _, t := range tenants {
		q := t.GetQuota()
		rows = append(rows, []any{t.Name, quotaText(q.GetSessions()), quotaText(q.GetVcpus()), quotaSize(q.GetMemoryBytes()), quotaSize(q.GetDiskBytes()),
			quotaText(q.GetMaxLifetime().AsDuration()), quotaText(q.GetTokens()), quotaText(strings.Join(q.GetModels(), ",")),
			answer[t.PolicyCeiling != ""], answer[t.UseOperatorModelKey]})
	}
	return rows
}

func quotaText[T comparable](limit T) string {
	var none T
	if limit == none {
		return "any"
	}
	return fmt.Sprint(limit)
}

func quotaSize(limit uint64) string {
	if limit == 0 {
		return quotaText(limit)
	}
	return units.Bytes(limit)
}

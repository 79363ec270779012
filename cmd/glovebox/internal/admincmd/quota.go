package admincmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// tenantFlags describe a tenant.
type tenantFlags struct {
	ceiling, defaultPolicy string
	quota                  v1.Quota
	lifetime               units.Duration
	operatorModelKey       bool
	// fields has the path of the field that each flag sets.
	fields map[string]string
}

func (t *tenantFlags) register(cmd *cobra.Command) {
	t.fields = map[string]string{}
	sets := func(flag, field string) string {
		t.fields[flag] = field
		return flag
	}
	f, q := cmd.Flags(), &t.quota
	f.StringVar(&t.ceiling, sets("ceiling", "policy_ceiling"), "", "a policy `FILE` that the tenant's sessions can only narrow; \"\" is none")
	f.StringVar(&t.defaultPolicy, sets("default-policy", "default_policy"), "", "the policy `FILE` of a session that names none; \"\" allows nothing")
	f.Uint32Var(&q.Sessions, sets("max-sessions", "quota.sessions"), 0, "sessions at once; 0 is no limit, as for each --max flag that names no default")
	f.Uint32Var(&q.Vcpus, sets("max-vcpus", "quota.vcpus"), 0, "vCPUs of all running sessions")
	f.Var((*quotaSize)(&q.MemoryBytes), sets("max-memory", "quota.memory_bytes"), "memory of all running sessions, such as 16GiB")
	f.Var((*quotaSize)(&q.DiskBytes), sets("max-disk", "quota.disk_bytes"), "disks of all sessions, and snapshots")
	f.TextVar(&t.lifetime, sets("max-lifetime", "quota.max_lifetime"), units.Duration(0), "the longest lifetime that a create or an extend may set, a `DURATION` such as 8h")
	f.Uint64Var(&q.Tokens, sets("max-tokens", "quota.tokens"), 0, "model tokens in all")
	f.Var((*quotaSize)(&q.JournalBytes), sets("max-journals", "quota.journal_bytes"), "journals, those of ended sessions too; 0 is the default, which glovebox usage shows")
	f.Var((*quotaSize)(&q.TemplateBytes), sets("max-templates", "quota.template_bytes"), "templates; 0 is the default")
	f.Var((*quotaSize)(&q.PausedMemoryBytes), sets("max-paused-memory", "quota.paused_memory_bytes"), "stored memory of paused sessions; 0 is the default")
	f.Var((*quotaSize)(&q.BaselineBytes), sets("max-baselines", "quota.baseline_bytes"), "baselines of sessions that have not ended; 0 is the default")
	f.Var((*quotaSize)(&q.SnapshotBytes), sets("max-snapshots", "quota.snapshot_bytes"), "size of all snapshots, which count against --max-disk too; 0 is the default")
	f.Var((*quotaSize)(&q.ImageBytes), sets("max-images", "quota.image_bytes"), "the tenant's own images, and replaced ones in use; 0 is the default")
	f.Uint32Var(&q.OpenStreams, sets("max-streams", "quota.open_streams"), 0, "streams open at once; 0 is the default")
	f.Uint32Var(&q.CallsPerSecond, sets("max-calls-per-second", "quota.calls_per_second"), 0, "calls of the API in a second; 0 is the default")
	f.StringSliceVar(&q.Models, sets("models", "quota.models"), nil, "models that tasks may use, as `PATTERNS` such as 'anthropic:*'; \"\" is any")
	f.BoolVar(&t.operatorModelKey, sets("operator-model-key", "use_operator_model_key"), false, "let the tenant's tasks use the daemon's own model keys")
}

// read returns the tenant that the flags describe, and the fields that they set.
func (t *tenantFlags) read(cmd *cobra.Command, name string) (_ *v1.Tenant, changed []string, _ error) {
	ceiling, ceilingErr := input.Policy("--ceiling", t.ceiling)
	fallback, fallbackErr := input.Policy("--default-policy", t.defaultPolicy)
	t.quota.MaxLifetime = new(input.Duration(t.lifetime)).Proto()
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if field := t.fields[f.Name]; field != "" {
			changed = append(changed, field)
		}
	})
	tenant := &v1.Tenant{Name: name, Quota: &t.quota, PolicyCeiling: ceiling, DefaultPolicy: fallback, UseOperatorModelKey: t.operatorModelKey}
	return tenant, changed, cmp.Or(ceilingErr, fallbackErr)
}

// quotaSize is a flag that reads a size as the config file does.
type quotaSize uint64

func (s *quotaSize) Set(text string) error {
	var size units.Size
	err := size.UnmarshalText([]byte(text))
	*s = quotaSize(size)
	return err
}

func (s *quotaSize) Type() string { return "SIZE" }

func (s quotaSize) String() string {
	if s == 0 {
		return "0"
	}
	return units.Bytes(s)
}

// orAny prints a limit for which zero is none.
func orAny[T comparable](limit T) string {
	var none T
	if limit == none {
		return "any"
	}
	return fmt.Sprint(limit)
}

func tenantRows(tenants ...*v1.Tenant) [][]any {
	rows := [][]any{{"NAME", "SESSIONS", "VCPUS", "MEMORY", "DISK", "LIFETIME", "TOKENS", "MODELS", "CEILING", "OPERATOR KEY", "OTHER LIMITS"}}
	answer := map[bool]string{false: "no", true: "yes"}
	for _, t := range tenants {
		q := t.GetQuota()
		var others []string
		for _, r := range defaultedLimits(q, nil) {
			if fmt.Sprint(r.limit) != "0" {
				others = append(others, fmt.Sprint(r.name, " ", r.limit))
			}
		}
		rows = append(rows, []any{t.Name, orAny(q.GetSessions()), orAny(q.GetVcpus()), orAny(quotaSize(q.GetMemoryBytes())), orAny(quotaSize(q.GetDiskBytes())),
			orAny(q.GetMaxLifetime().AsDuration()), orAny(q.GetTokens()), orAny(strings.Join(q.GetModels(), ",")),
			answer[t.PolicyCeiling != ""], answer[t.UseOperatorModelKey], cmp.Or(strings.Join(others, ", "), "default")})
	}
	return rows
}

type resource struct {
	name        string
	used, limit any
}

// defaultedLimits lists the resources for which a zero quota takes the daemon's default.
func defaultedLimits(q *v1.Quota, u *v1.Usage) []resource {
	return []resource{
		{"journals", units.Bytes(u.GetJournalBytes()), quotaSize(q.GetJournalBytes())},
		{"templates", units.Bytes(u.GetTemplateBytes()), quotaSize(q.GetTemplateBytes())},
		{"paused-memory", units.Bytes(u.GetPausedMemoryBytes()), quotaSize(q.GetPausedMemoryBytes())},
		{"baselines", units.Bytes(u.GetBaselineBytes()), quotaSize(q.GetBaselineBytes())},
		{"snapshots", units.Bytes(u.GetSnapshotBytes()), quotaSize(q.GetSnapshotBytes())},
		{"images", units.Bytes(u.GetImageBytes()), quotaSize(q.GetImageBytes())},
		{"streams", u.GetOpenStreams(), q.GetOpenStreams()},
		{"calls-per-second", "-", q.GetCallsPerSecond()},
	}
}

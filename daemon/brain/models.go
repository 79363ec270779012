package brain

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/replay"
	"glovebox/daemon/brain/usage"
	"glovebox/daemon/fault"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// pricedModel has the zero price if the operator gave none.
type pricedModel struct {
	provider.Model
	name  string
	price usage.Price
}

// model returns a task's model, if the tenant may use it now. It is asked
// before every turn, so a changed quota, grant or secret holds from the next.
// fault.OverQuota means that the tenant's tokens are spent.
func (b *Brain) model(ctx context.Context, tenantName string, operator bool, started *v1.TaskStarted) (m pricedModel, err error) {
	task := started.GetTask()
	name, err := provider.ParseName(task.GetModel())
	if err != nil {
		return m, fault.Invalid.New("%v", err)
	}
	tenant, err := b.Tenants.Tenant(ctx, tenantName)
	if err != nil {
		return m, err
	}
	patterns := tenant.GetQuota().GetModels()
	// A grant of a vendor's model holds in each of the vendor's formats.
	allows := func(p string) bool { return matches(p, task.GetModel()) || matches(p, name.Vendor+":"+name.Model) }
	if len(patterns) > 0 && !slices.ContainsFunc(patterns, allows) {
		return m, fault.NotAllowed.New("tenant %s may not use the model %q: choose one of %s", tenantName, task.GetModel(), strings.Join(patterns, ", "))
	}
	if name.Vendor == "replay" {
		turns, err := replay.Parse(name.Model, []byte(task.GetReplay()))
		if err != nil {
			return m, fault.Invalid.New("%v", err)
		}
		return pricedModel{Model: provider.Replay(turns)}, nil
	}
	if quota := tenant.GetQuota().GetTokens(); quota > 0 {
		spent, err := b.Store.TokensSpent(ctx, tenantName)
		if err != nil {
			return m, err
		}
		if spent >= quota {
			return m, fault.OverQuota.New("tenant %s has used %d of its quota of %d model tokens: ask the operator to raise it", tenantName, spent, quota)
		}
	}
	price, priced := b.Prices[task.GetModel()]
	if !priced {
		price, priced = b.Prices[name.Vendor+":"+name.Model]
	}
	if !priced && task.GetBudget().GetCostUsd() > 0 {
		return m, fault.HostNotSetUp.New("a budget in money needs a price for %s: the operator can add one under prices in the config file", task.GetModel())
	}
	endpoint, err := b.endpoint(ctx, tenantName, operator || tenant.GetUseOperatorModelKey(), name.Vendor, task.GetKeySecret())
	if err != nil {
		return m, err
	}
	return pricedModel{provider.New(name, started.GetWireFormat(), endpoint), task.GetModel(), price}, nil
}

// wireFormat chooses the format of a new conversation. A bad name is left for model to refuse.
func (b *Brain) wireFormat(model string) v1.WireFormat {
	name, _ := provider.ParseName(model)
	return name.WireFormat(b.baseURL(name.Vendor))
}

func (b *Brain) baseURL(vendor string) string {
	return strings.TrimSpace(b.getenv(strings.ToUpper(vendor) + "_BASE_URL"))
}

// endpoint takes the URL from the host alone: a tenant that could choose it
// could make the daemon call any address.
func (b *Brain) endpoint(ctx context.Context, tenant string, granted bool, vendor, secret string) (e provider.Endpoint, err error) {
	prefix := strings.ToUpper(vendor)
	if e.BaseURL = b.baseURL(vendor); e.BaseURL != "" {
		if u, err := url.Parse(e.BaseURL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return e, fault.HostNotSetUp.New("%s_BASE_URL on the host must be a URL that starts with https:// or http://", prefix)
		}
	}
	switch {
	case secret != "":
		if e.Key, err = b.Secrets.Resolve(ctx, tenant, policy.Credential{Secret: secret}); err != nil {
			return e, err
		}
	case !granted:
		return e, fault.NotAllowed.New("tenant %s has no grant of the operator's model key: store its own with `glovebox secret set`, and name it with --key-secret", tenant)
	default:
		if e.Key = b.getenv(prefix + "_API_KEY"); e.Key == "" && vendor == "anthropic" {
			e.Key = b.getenv("ANTHROPIC_AUTH_TOKEN")
			e.Bearer = e.Key != ""
		}
	}
	e.Key = strings.TrimSpace(e.Key)
	if e.Key == "" && e.BaseURL == "" {
		return e, fault.BadCredential.New("%s_API_KEY is not set where Glovebox runs: export it, and under sudo add --preserve-env=%[1]s_API_KEY", prefix)
	}
	if strings.ContainsFunc(e.Key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return e, fault.BadCredential.New("the model key holds a line break or another character that no key has: set it again")
	}
	return e, nil
}

// matches lets "*" stand for any text, slashes too.
func matches(pattern, model string) bool {
	ok, err := regexp.MatchString(`^`+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`)+`$`, model)
	return ok && err == nil
}

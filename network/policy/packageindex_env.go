package policy

import (
	"fmt"
	"slices"
	"strings"
)

// cargoMirror names the registry that replaces cargo's default.
const cargoMirror = "glovebox"

// Variable points a tool at its index.
type Variable struct {
	Name, Value string
	// Rivals are the other variables from which the tool takes the same setting.
	Rivals []string
}

// IndexVariables returns what a guest's tools need to use the indexes.
func (p *Policy) IndexVariables() (all []Variable) {
	set := func(name, separator string, values []string, rivals ...string) {
		if len(values) > 0 {
			all = append(all, Variable{name, strings.Join(values, separator), rivals})
		}
	}
	urls, plain := map[string][]string{}, map[string][]string{}
	for _, ix := range p.Indexes() {
		urls[ix.Key] = append(urls[ix.Key], ix.URL)
		if u := ix.address(); u.Scheme == "http" {
			plain[ix.Key] = append(plain[ix.Key], u.Hostname())
		}
		switch one := []string{ix.URL}; ix.Key {
		case NPMScopes:
			set("npm_config_"+ix.Name+":registry", "", one)
		case Cargo:
			set(cargoVariable(cargoMirror), "", one)
		case CargoRegistries:
			set(cargoVariable(ix.Name), "", one)
		}
	}
	if pip := urls[Pip]; pip != nil {
		set("PIP_INDEX_URL", "", pip[:1])
		set("PIP_EXTRA_INDEX_URL", " ", pip[1:])
		// pip ignores an index on plain HTTP unless its host is named here.
		set("PIP_TRUSTED_HOST", " ", plain[Pip])
	}
	if urls[UV] == nil {
		urls[UV] = urls[Pip]
	}
	if uv := urls[UV]; uv != nil {
		// UV_DEFAULT_INDEX would also beat a command's own --index-url.
		set("UV_INDEX_URL", "", uv[:1], "UV_DEFAULT_INDEX")
		set("UV_EXTRA_INDEX_URL", " ", uv[1:], "UV_INDEX")
	}
	// Yarn 1, and pnpm before 11, read npm's variable.
	set("npm_config_registry", "", urls[NPM], "NPM_CONFIG_REGISTRY")
	set("pnpm_config_registry", "", urls[NPM], "PNPM_CONFIG_REGISTRY")
	set("YARN_NPM_REGISTRY_SERVER", "", urls[NPM])
	set("YARN_UNSAFE_HTTP_WHITELIST", "", plain[NPM])
	set("COREPACK_NPM_REGISTRY", "", trimSlashes(urls[NPM]))
	set("GOPROXY", ",", urls[Go])
	return all
}

func trimSlashes(urls []string) (trimmed []string) {
	for _, u := range urls {
		trimmed = append(trimmed, strings.TrimRight(u, "/"))
	}
	return trimmed
}

func cargoVariable(registry string) string {
	return "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(registry, "-", "_")) + "_INDEX"
}

// CargoConfig returns the settings that replace cargo's default registry, which no
// variable can do, or "" if the policy does not.
func (p *Policy) CargoConfig() string {
	i := slices.IndexFunc(p.Indexes(), func(ix Index) bool { return ix.Key == Cargo })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("[source.crates-io]\nreplace-with = %[1]q\n\n[registries.%[1]s]\nindex = %[2]q\n", cargoMirror, p.indexes[i].URL)
}

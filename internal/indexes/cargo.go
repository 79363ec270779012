package indexes

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"glovebox/network/policy"
)

var (
	cargoTable   = regexp.MustCompile(`(?m)^[ \t]*\[+([^]\n]+)\]+`)
	cargoIndex   = regexp.MustCompile(`(?m)^([^#\n]*)\b(?:registry|index)\s*=\s*["']((?:sparse\+)?http[^"']+)["']`)
	cargoReplace = regexp.MustCompile(`(?m)^([^#\n]*)\breplace-with\s*=\s*["']([^"']+)["']`)
	cargoKeyPart = regexp.MustCompile(`[\w-]+`)
	cargoCache   = regexp.MustCompile(`^(.+)-[0-9a-f]{16}$`)
	cargoEnv     = regexp.MustCompile(`^CARGO_REGISTRIES_(\w+)_INDEX=(.+)`)
	cargoMarker  = strings.NewReplacer("{crate}", "itoa", "{version}", "1.0.0", "{prefix}", "it/oa", "{lowerprefix}", "it/oa", "{sha256-checksum}", "0")
)

// cargoSettings has each setting's first value, by a key such as source.mirror.
type cargoSettings struct {
	urls, replacements map[string]string
	// all has every URL, also those that another file overrides.
	all []string
}

// read takes a key from its table's header and what stands before it on its line.
func (c *cargoSettings) read(text string) {
	headers := append([][]string{{"", ""}}, cargoTable.FindAllStringSubmatch(text, -1)...)
	for i, body := range cargoTable.Split(text, -1) {
		key := func(before string) string {
			return strings.Join(cargoKeyPart.FindAllString(headers[i][1]+" "+before, 2), ".")
		}
		for _, m := range cargoIndex.FindAllStringSubmatch(body, -1) {
			c.set(key(m[1]), m[2])
		}
		for _, m := range cargoReplace.FindAllStringSubmatch(body, -1) {
			c.replacements[key(m[1])] = cmp.Or(c.replacements[key(m[1])], m[2])
		}
	}
}

func (c *cargoSettings) set(key, raw string) {
	key = cargoKey(key)
	c.urls[key], c.all = cmp.Or(c.urls[key], raw), append(c.all, raw)
}

// cargoKey is the same for all the names that share a variable.
func cargoKey(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "-")) }

// mirror returns the URL that replaces the default registry, if any.
func (c *cargoSettings) mirror() string {
	name := c.replacements["source.crates-io"]
	for range len(c.replacements) {
		name = cmp.Or(c.replacements["source."+name], name)
	}
	return cmp.Or(c.urls[cargoKey("source."+name)], c.urls[cargoKey("registries."+name)])
}

// cargo has no stable command that prints its configuration, so this reads its
// files. Its default registry shows only in the cache of one that it has used.
func (s *toolFindings) cargo(ctx context.Context) {
	home := cmp.Or(s.getenv("CARGO_HOME"), filepath.Join(s.getenv("HOME"), ".cargo"))
	settings := cargoSettings{urls: map[string]string{}, replacements: map[string]string{}}
	for _, entry := range s.Env {
		if m := cargoEnv.FindStringSubmatch(entry); m != nil {
			settings.set("registries."+m[1], m[2])
		}
	}
	for _, dir := range []string{filepath.Join(s.Dir, ".cargo"), home} {
		for _, name := range []string{"config", "config.toml"} {
			settings.read(string(s.read(filepath.Join(dir, name))))
		}
	}
	s.carry(policy.Cargo, "", settings.mirror())
	for _, key := range slices.Sorted(maps.Keys(settings.urls)) {
		if name, ok := strings.CutPrefix(key, "registries."); ok {
			s.carry(policy.CargoRegistries, name, settings.urls[key])
		}
	}
	found := settings.all
	cached, _ := filepath.Glob(filepath.Join(home, "registry", "index", "*", "config.json"))
	for _, path := range cached {
		m := cargoCache.FindStringSubmatch(filepath.Base(filepath.Dir(path)))
		if m != nil && !slices.ContainsFunc(found, func(raw string) bool { u, err := url.Parse(raw); return err == nil && u.Hostname() == m[1] }) {
			found = append(found, "sparse+https://"+m[1])
		}
	}
	if _, err := os.Stat(home); err == nil && len(found) == 0 {
		s.note("cargo has no configured or cached registry: run `cargo fetch` in a project, then this again")
	}
	for _, raw := range found {
		raw, sparse := strings.CutPrefix(raw, "sparse+")
		if !sparse {
			if u := s.addRepository(raw, "cargo's index"); u != nil {
				s.noFileHost(u)
			}
		} else if u := s.add(raw, index{role: "cargo's index"}); u != nil {
			s.followLink(ctx, u.JoinPath("config.json"), "application/json", "cargo's files", func(page []byte) string {
				var config struct{ DL string }
				if _ = json.Unmarshal(page, &config); config.DL != "" && !strings.Contains(config.DL, "{") {
					config.DL += "/{crate}/{version}/download"
				}
				return cargoMarker.Replace(config.DL)
			})
		}
	}
}

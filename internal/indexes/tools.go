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
)

var (
	npmFile     = regexp.MustCompile(`"tarball"\s*:\s*("[^"]+")`)
	cargoIndex  = regexp.MustCompile(`(?m)^[^#\n]*\b(?:registry|index)\s*=\s*["']((?:sparse\+)?http[^"']+)["']`)
	cargoCache  = regexp.MustCompile(`^(.+)-[0-9a-f]{16}$`)
	cargoEnv    = regexp.MustCompile(`^CARGO_REGISTRIES_\w+_INDEX=(.+)`)
	gitOverSSH  = regexp.MustCompile(`^(?:ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/|(?:[^@/:]+@)?([^:/]+):/?)([^/].*)$`)
	cargoMarker = strings.NewReplacer("{crate}", "itoa", "{version}", "1.0.0", "{prefix}", "it/oa", "{lowerprefix}", "it/oa", "{sha256-checksum}", "0")
)

func (s *toolFindings) npm(ctx context.Context) {
	out, ok := s.ask(ctx, "npm", "config", "list", "--json")
	var config map[string]any
	if !ok || json.Unmarshal([]byte(out), &config) != nil {
		return
	}
	main, _ := config["registry"].(string)
	if u := s.add(main, index{role: "npm's registry", variable: "npm_config_registry"}); u != nil {
		s.followLink(ctx, u.JoinPath("ms"), "application/vnd.npm.install-v1+json, application/json", "npm's files", func(page []byte) (link string) {
			_ = json.Unmarshal([]byte(lastMatch(npmFile, page)), &link)
			return link
		})
	}
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if scope, ok := strings.CutSuffix(key, ":registry"); ok {
			raw, _ := config[key].(string)
			s.add(raw, index{role: "npm's registry for " + scope})
		}
	}
}

func (s *toolFindings) apt(ctx context.Context) {
	out, _ := s.ask(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)")
	for line := range strings.Lines(out) {
		uri, release, _ := strings.Cut(strings.TrimSpace(line), " ")
		mirrors := []string{uri}
		if path, ok := strings.CutPrefix(uri, "mirror+file:"); ok {
			list := s.read(filepath.Clean(path))
			mirrors = strings.Fields(regexp.MustCompile(`(?m)#.*`).ReplaceAllString(string(list), ""))
		}
		for _, mirror := range mirrors {
			if u := s.add(mirror, index{role: "apt's mirror"}); u != nil && !strings.HasSuffix(release, "/") {
				s.fetch(ctx, u.JoinPath("dists", release, "InRelease"), "", "apt's files")
			}
		}
	}
}

func (s *toolFindings) golang(ctx context.Context) {
	out, ok := s.ask(ctx, "go", "env", "-json", "GOPROXY", "GOSUMDB")
	var env struct{ GOPROXY, GOSUMDB string }
	if !ok || json.Unmarshal([]byte(out), &env) != nil {
		return
	}
	// GOSUMDB is NAME[+KEY] [URL].
	sumdb, sumURL, _ := strings.Cut(env.GOSUMDB, " ")
	sumdb, _, _ = strings.Cut(sumdb, "+")
	needSums := sumdb != "" && sumdb != "off"
	for _, raw := range strings.FieldsFunc(env.GOPROXY, func(r rune) bool { return r == ',' || r == '|' }) {
		if !strings.Contains(raw, "://") && strings.Contains(raw, ".") {
			raw = "https://" + raw
		}
		if u := s.add(raw, index{role: "Go's module proxy", variable: "GOPROXY"}); u != nil {
			// Proxies send only large modules to another host.
			s.fetch(ctx, u.JoinPath("golang.org/x/text/@v/v0.14.0.zip"), "", "Go's module files")
			if needSums && sumURL == "" {
				_, at := s.fetch(ctx, u.JoinPath("sumdb", sumdb, "supported"), "", "Go's checksum database")
				needSums = at == nil
			}
		}
	}
	if needSums {
		s.add(cmp.Or(sumURL, "https://"+sumdb), index{role: "Go's checksum database"})
	}
}

// cargo has no stable command that prints its configuration, so this reads its
// files. Its default registry shows only in the cache of one that it has used.
func (s *toolFindings) cargo(ctx context.Context) {
	home := cmp.Or(s.getenv("CARGO_HOME"), filepath.Join(s.getenv("HOME"), ".cargo"))
	var found []string
	for _, dir := range []string{filepath.Join(s.Dir, ".cargo"), home} {
		for _, name := range []string{"config.toml", "config"} {
			text := s.read(filepath.Join(dir, name))
			for _, m := range cargoIndex.FindAllSubmatch(text, -1) {
				found = append(found, string(m[1]))
			}
		}
	}
	for _, entry := range s.Env {
		if m := cargoEnv.FindStringSubmatch(entry); m != nil {
			found = append(found, m[1])
		}
	}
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

// git allows the remotes of the repository in Dir, and no other repository on
// their hosts.
func (s *toolFindings) git(ctx context.Context) {
	// It fails outside a repository, which is no fault.
	out, _ := s.output(ctx, "git", "remote", "--verbose")
	for line := range strings.Lines(out) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[2] != "(fetch)" {
			continue
		}
		raw := fields[1]
		if m := gitOverSSH.FindStringSubmatch(raw); m != nil && (strings.HasPrefix(raw, "ssh://") || !strings.Contains(raw, "://")) {
			raw = "https://" + m[1] + m[2] + "/" + m[3]
			s.note("the remote %s uses SSH, and its rule allows HTTPS to the same host", fields[0])
		}
		s.addRepository(raw, "git's remote "+fields[0])
	}
}

func (s *toolFindings) addRepository(raw, role string) *url.URL {
	u, err := url.Parse(raw)
	if err != nil {
		return nil
	}
	repo := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), ".git")
	paths := []string{repo + "/**", repo + ".git/**"}
	if repo == "" {
		paths = nil
	}
	return s.add(raw, index{role: role, profile: "git", paths: paths})
}

func lastMatch(re *regexp.Regexp, page []byte) string {
	all := re.FindAllSubmatch(page, -1)
	if len(all) == 0 {
		return ""
	}
	return string(all[len(all)-1][1])
}

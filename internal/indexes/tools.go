package indexes

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"glovebox/network/policy"
)

var (
	npmFile    = regexp.MustCompile(`"tarball"\s*:\s*("[^"]+")`)
	gitOverSSH = regexp.MustCompile(`^(?:ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/|(?:[^@/:]+@)?([^:/]+):/?)([^/].*)$`)
)

func (s *toolFindings) npm(ctx context.Context) {
	out, ok := s.ask(ctx, "npm", "config", "list", "--json")
	var config map[string]any
	if !ok || json.Unmarshal([]byte(out), &config) != nil {
		return
	}
	main, _ := config["registry"].(string)
	s.carry(policy.NPM, "", main)
	if u := s.add(main, index{role: "npm's registry"}); u != nil {
		s.followLink(ctx, u.JoinPath("ms"), "application/vnd.npm.install-v1+json, application/json", "npm's files", func(page []byte) (link string) {
			_ = json.Unmarshal([]byte(lastMatch(npmFile, page)), &link)
			return link
		})
	}
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if scope, ok := strings.CutSuffix(key, ":registry"); ok {
			raw, _ := config[key].(string)
			s.add(raw, index{role: "npm's registry for " + scope})
			s.carry(policy.NPMScopes, scope, raw)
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
	if sumdb == "off" {
		s.note("GOSUMDB is off here, which a policy does not carry: a guest needs --env GOSUMDB=off for a module that its go.sum lacks")
	}
	for _, raw := range strings.FieldsFunc(env.GOPROXY, func(r rune) bool { return r == ',' || r == '|' }) {
		if !strings.Contains(raw, "://") && strings.Contains(raw, ".") {
			raw = "https://" + raw
		}
		s.carry(policy.Go, "", raw)
		if u := s.add(raw, index{role: "Go's module proxy"}); u != nil {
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

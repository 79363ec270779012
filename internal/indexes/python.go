package indexes

import (
	"cmp"
	"context"
	"html"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"glovebox/network/policy"
)

var (
	pipDefault = regexp.MustCompile(`--index-url <url>[^(]*\(default\s+(\S+?)\)`)
	pipFile    = regexp.MustCompile(`(?i)href\s*=\s*["']([^"']+\.(?:whl|tar\.gz|zip)(?:[#?][^"']*)?)["']`)
	uvDefault  = regexp.MustCompile(`--default-index <[^(]*\(by\s+default:\s+<(\S+?)>\)`)
	tomlTable  = regexp.MustCompile(`(?m)^[ \t]*\[+([\w.-]+)\]+`)
	tomlIndex  = regexp.MustCompile(`(?m)^[ \t]*(url|index-url|extra-index-url)\s*=\s*(\[[^]]*\]|[^#\n]*)`)
	tomlURL    = regexp.MustCompile(`(?m)#.*|["'](http[^"']+)["']`)
	tomlIsMain = regexp.MustCompile(`(?m)^[ \t]*default\s*=\s*true`)
)

func (s *toolFindings) python(ctx context.Context) {
	s.pip(ctx)
	s.uv(ctx)
}

func (s *toolFindings) addPython(ctx context.Context, raw string, ix index) {
	if u := s.add(raw, ix); u != nil {
		s.followLink(ctx, u.JoinPath("pip/"), "text/html", "Python packages' files", func(page []byte) string {
			return html.UnescapeString(lastMatch(pipFile, page))
		})
	}
}

func (s *toolFindings) pip(ctx context.Context) {
	pip := "pip3"
	if _, err := exec.LookPath(pip); err != nil {
		pip = "pip"
	}
	listing, ok := s.ask(ctx, pip, "config", "list")
	if !ok {
		return
	}
	config := map[string]string{}
	for line := range strings.Lines(listing) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		config[key] = strings.ReplaceAll(strings.Trim(value, `'"`), `\n`, " ")
	}
	setting := func(name string) string {
		return cmp.Or(config[":env:."+name], config["install."+name], config["global."+name])
	}
	main := setting("index-url")
	if main == "" {
		// pip states its default index only in its help.
		help, _ := s.ask(ctx, pip, "install", "--help")
		if m := pipDefault.FindStringSubmatch(help); m != nil {
			main = m[1]
		} else {
			s.note("pip did not say which index it uses")
		}
	}
	for i, raw := range append([]string{main}, strings.Fields(setting("extra-index-url"))...) {
		ix := index{role: "pip's index"}
		if i > 0 {
			ix = index{role: "pip's extra index"}
		}
		s.addPython(ctx, raw, ix)
		s.carry(policy.Pip, "", raw)
	}
}

// uv ignores pip's settings, and has no stable command that prints its own.
func (s *toolFindings) uv(ctx context.Context) {
	main := cmp.Or(s.getenv("UV_DEFAULT_INDEX"), s.getenv("UV_INDEX_URL"))
	extra := strings.Fields(s.getenv("UV_INDEX") + " " + s.getenv("UV_EXTRA_INDEX_URL"))
	// A project's own extra indexes reach the guest with it, and may be meant for some packages only.
	carried := slices.Clone(extra)
	user := cmp.Or(s.getenv("XDG_CONFIG_HOME"), filepath.Join(s.getenv("HOME"), ".config"))
	system, _, _ := strings.Cut(cmp.Or(s.getenv("XDG_CONFIG_DIRS"), "/etc"), ":")
	for i, path := range []string{filepath.Join(s.Dir, "uv.toml"), filepath.Join(s.Dir, "pyproject.toml"), filepath.Join(user, "uv/uv.toml"), filepath.Join(system, "uv/uv.toml")} {
		first, others := uvIndexes(string(s.read(path)), filepath.Base(path) == "pyproject.toml")
		main, extra = cmp.Or(main, first), append(extra, others...)
		if inProject := i < 2; !inProject {
			carried = append(carried, others...)
		}
	}
	if main == "" {
		help, _ := s.ask(ctx, "uv", "pip", "install", "--help")
		main = lastMatch(uvDefault, []byte(help))
	}
	// A variable's index may have a name: NAME=URL.
	unnamed := func(raw string) string { return raw[strings.Index(raw, "=http")+1:] }
	s.addPython(ctx, unnamed(main), index{role: "uv's index"})
	for _, raw := range extra {
		s.addPython(ctx, unnamed(raw), index{role: "uv's extra index"})
	}
	if main != "" {
		for _, raw := range append([]string{main}, carried...) {
			s.carry(policy.UV, "", unnamed(raw))
		}
	}
}

// uvIndexes reads uv's tables, which in a pyproject.toml are under tool.uv.
func uvIndexes(text string, project bool) (main string, extra []string) {
	names := append([][]string{{"", ""}}, tomlTable.FindAllStringSubmatch(text, -1)...)
	for i, body := range tomlTable.Split(text, -1) {
		name, ours := names[i][1], true
		if project {
			name, ours = strings.CutPrefix(name, "tool.uv")
		}
		name = strings.TrimPrefix(name, ".")
		if !ours || name != "" && name != "pip" && name != "index" {
			continue
		}
		for _, setting := range tomlIndex.FindAllStringSubmatch(body, -1) {
			for _, m := range tomlURL.FindAllStringSubmatch(setting[2], -1) {
				switch {
				case m[1] == "":
				case setting[1] == "index-url" || setting[1] == "url" && tomlIsMain.MatchString(body):
					main = cmp.Or(main, m[1])
				default:
					extra = append(extra, m[1])
				}
			}
		}
	}
	return main, extra
}

package policy

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

const indexesExample = `network:
  allow: [{host: "*.example.com", methods: GET}]
  deny: [{host: go.example.com, paths: /second/**}]
indexes:
  pip: [HTTPS://Py.Example.com./simple, "http://extra.example.com/simple"]
  npm: http://npm.example.com/
  npm_scopes: {"@team": "https://bücher.example.com/npm"}
  go: [https://go.example.com, https://go.example.com/second]
  cargo: sparse+https://cargo.example.com/index
  cargo_registries: {my-team: "https://git.example.com:8443/index.git"}
`

func TestIndexesBecomeVariables(t *testing.T) {
	p := parse(t, indexesExample)
	got := map[string]string{}
	for _, v := range p.IndexVariables() {
		got[v.Name] = v.Value
	}
	want := map[string]string{
		"PIP_INDEX_URL": "https://py.example.com/simple", "PIP_EXTRA_INDEX_URL": "http://extra.example.com/simple", "PIP_TRUSTED_HOST": "extra.example.com",
		"UV_INDEX_URL": "https://py.example.com/simple", "UV_EXTRA_INDEX_URL": "http://extra.example.com/simple",
		"npm_config_registry": "http://npm.example.com/", "pnpm_config_registry": "http://npm.example.com/", "COREPACK_NPM_REGISTRY": "http://npm.example.com",
		"YARN_NPM_REGISTRY_SERVER": "http://npm.example.com/", "YARN_UNSAFE_HTTP_WHITELIST": "npm.example.com",
		"npm_config_@team:registry":       "https://xn--bcher-kva.example.com/npm",
		"GOPROXY":                         "https://go.example.com,https://go.example.com/second",
		"CARGO_REGISTRIES_GLOVEBOX_INDEX": "sparse+https://cargo.example.com/index/",
		"CARGO_REGISTRIES_MY_TEAM_INDEX":  "https://git.example.com:8443/index.git",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	var refused []string
	for _, ix := range p.Indexes() {
		if d := (Set{Session: p}).Index(ix); d.Verdict == Deny {
			refused = append(refused, ix.Tool()+" "+d.Code)
		}
	}
	if want := []string{"go " + CodeDenied, "cargo my-team " + CodePort}; !slices.Equal(refused, want) {
		t.Errorf("refused %q, want %q", refused, want)
	}
}

func TestIndexesAllowNothingAndSurviveExtend(t *testing.T) {
	with, without := parse(t, "indexes: {pip: https://py.example.com}"), parse(t, "")
	if (Set{Session: with}).Name("py.example.com").Verdict != Deny || !Narrows(with, without) || !Narrows(without, with) {
		t.Error("an index changes what is allowed")
	}
	if Narrows(with, parse(t, "{indexes: {pip: https://py.example.com}, network: {allow: py.example.com}}")) {
		t.Error("a rule for an index is said to narrow")
	}
	doc, err := Extend("p", []byte(indexesExample), []string{"new.test"}, nil)
	if err != nil || !slices.Equal(parse(t, string(doc)).Indexes(), parse(t, indexesExample).Indexes()) {
		t.Errorf("got %v:\n%s", err, doc)
	}
}

func TestNoSpellingHidesIndexes(t *testing.T) {
	for _, doc := range []string{indexesExample, `{"\u0069ndexes": {"go": "https://a.test"}}`, toUTF16("\ufeff"+indexesExample, binary.LittleEndian)} {
		if len(parse(t, doc).Indexes()) == 0 || !MayHaveIndexes(doc) {
			t.Errorf("the indexes of %q are missed", doc)
		}
	}
	if MayHaveIndexes("network: {allow: index.example.com}") {
		t.Error("a plain policy would be parsed for nothing")
	}
}

func TestIndexErrorsGiveLineAndFix(t *testing.T) {
	for entry, fix := range map[string]string{
		"pip: https://me:hunter2@a.test/":                  "add a credential",
		"pip: https://a.test/?token=hunter2":               "query",
		"pip: https://me:hunter2 @a.test/":                 "not an HTTP URL",
		"pip: a.test/simple":                               "not an HTTP URL",
		"pip: file:///wheels":                              "not an HTTP URL",
		"pip: sparse+https://a.test":                       "not an HTTP URL",
		"pip: https://10.0.0.1/simple":                     "only names",
		"pip: https://a.test:0/":                           "1 to 65535",
		"pip: https://a.test/a https://b.test/":            "put several in a list",
		"go: https://a.test/,direct":                       "put several in a list",
		"npm: https://a.test/${HOME}":                      "%XX",
		"pip: https://a.test/" + strings.Repeat("x", 1024): "at most 1024",
		"pip:":                                                           "list at least one",
		"pip: {url: https://a.test}":                                     "single value",
		"npm: [https://a.test, https://b.test]":                          "takes one URL",
		"apt: https://a.test":                                            "setup --mirror",
		"LD_PRELOAD: https://a.test":                                     "use one of pip",
		"npm_scopes: https://a.test":                                     `{"@team": URL}`,
		"npm_scopes: {team: https://a.test}":                             `such as "@team"`,
		"cargo_registries: {a=b: https://a.test}":                        "such as team",
		"cargo_registries: {crates-io: https://a.test}":                  "under `cargo`",
		"cargo_registries: {a-b: https://a.test, A_B: https://b.test}":   "twice",
		"go: [" + strings.Repeat("https://a.test, ", maxIndexes+1) + "]": "list fewer",
	} {
		_, err := Parse("p.yaml", []byte("version: 1\nindexes:\n  "+entry+"\n"))
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "p.yaml:3: ") || !strings.Contains(text, fix) || strings.Contains(text, "hunter2") {
			t.Errorf("%.80s: got %v, want %q", entry, err, fix)
		}
	}
}

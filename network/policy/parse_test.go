package policy

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

func toUTF16(s string, order binary.AppendByteOrder) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestSavedFormsMeanTheSame(t *testing.T) {
	var tree any
	if err := yaml.Unmarshal([]byte(example), &tree); err != nil {
		t.Fatal(err)
	}
	compact, _ := json.Marshal(tree)
	tabbed, _ := json.MarshalIndent(tree, "\t", "\t")
	crlf := strings.ReplaceAll(example, "\n", "\r\n")
	want := parse(t, example).Summary()
	for name, doc := range map[string]string{
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(example, "\n", "\r"),
		"BOM":              "\uFEFF" + crlf,
		"Latin-1 comment":  "# caf\xe9\n" + example,
		"no last newline":  strings.TrimSpace(example),
		"UTF-16LE":         toUTF16("\uFEFF"+crlf, binary.LittleEndian),
		"UTF-16BE":         toUTF16("\uFEFF"+example, binary.BigEndian),
		"document markers": "---\n" + example + "---\n",
		"case":             strings.NewReplacer("example.com", "EXAMPLE.Com.", "bücher", "BÜCHER", "GET", "get", "pypi", "PyPI", "false", "False").Replace(example),
		"no-break spaces":  strings.ReplaceAll(example, " ", "\u00a0"),
		"whole numbers":    strings.NewReplacer("version: 1", "version: 1.0", "5432", "5432.0").Replace(example),
		"a tool's case":    strings.Replace(example, "bash", "Bash", 1),
		"punycode":         strings.Replace(example, "bücher", "XN--bcher-kva", 1),
		"decomposed":       strings.Replace(example, "ü", "u\u0308", 1),
		"JSON":             string(compact),
		"JSON with tabs":   "\uFEFF\t" + strings.ReplaceAll(string(tabbed), "/", `\/`),
		"alias":            strings.NewReplacer("version: 1", "version: &one 1", "ports: [5432]", `ports: &p ["5432"]`, "[GET, POST]", "[&get GET, POST, *get]").Replace(example),
	} {
		t.Run(name, func(t *testing.T) {
			for _, extra := range [][]string{nil, {"10.20.0.0/24"}} {
				text, err := Extend("p.yaml", []byte(doc), nil, extra)
				if err != nil || !utf8.Valid(text) {
					t.Fatalf("%v\n%q", err, text)
				}
				p := parse(t, string(text))
				if got := p.Summary(); got != want {
					t.Errorf("got:\n%s\nwant:\n%s", got, want)
				}
				expect(t, Set{Session: p}, exampleAnswers)
			}
		})
	}
}

// The first release read each of these, and stored it as it came.
func TestStoredPoliciesKeepTheirMeaning(t *testing.T) {
	ascii := "# a — b\n" + strings.Replace(example, "bücher", "xn--bcher-kva", 1)
	want := parse(t, example).Summary()
	for name, stored := range map[string]string{
		"clean":              example,
		"UTF-16LE, no mark":  toUTF16(ascii, binary.LittleEndian),
		"UTF-16BE, no mark":  toUTF16(strings.ReplaceAll(ascii, "\n", "\r\n")+"\x1a", binary.BigEndian),
		"three marks":        "\uFEFF\uFEFF\uFEFF" + example,
		"Ctrl-Z":             example + "\x1a\x1a",
		"no-break spaces":    strings.ReplaceAll(example, " ", "\u00a0"),
		"a replaced comment": "# caf\uFFFD\r" + example,
	} {
		if !utf8.ValidString(stored) {
			t.Fatalf("%s: the API could not have carried it", name)
		}
		p := parse(t, Upgrade(stored))
		if got := p.Summary(); got != want {
			t.Errorf("%s: got:\n%s\nwant:\n%s", name, got, want)
		}
		expect(t, Set{Session: p}, exampleAnswers)
	}
	if Upgrade(example) != example || Upgrade("") != "" || Upgrade("\uFEFF\x1a") == "" {
		t.Error("a clean policy changed, or a ceiling that allows nothing became no ceiling")
	}
}

func TestErrorsGiveFileLineAndFix(t *testing.T) {
	// Each entry is on line 4.
	for entry, fix := range map[string]string{
		"https://me:hunter2@a.example.com/v1": `write "a.example.com"`,
		"a.example.com/v1":                    "under `paths`",
		"10.0.0.0/8":                          "`private_ranges`",
		"10.0.0.1":                            "give the server a name",
		`"[::1]"`:                             "give the server a name",
		"a.example.com:http":                  "1 to 65535",
		"*.example.com":                       `in quotes, as "*.example.com"`,
		`"*"`:                                 "public: true",
		`"*example.com"`:                      "whole first label",
		`"a.*.example.com"`:                   "whole first label",
		".example.com":                        "whole first label",
		`"*.com"`:                             "public suffix",
		`"*.co.uk"`:                           "public suffix",
		`"*.blogspot.com"`:                    "public suffix",
		`"*.ck"`:                              "public suffix",
		"a.test, b.test":                      "write a name",
		"caf\xe9.test":                        "as UTF-8",
		"{host: a.test, port: 1}":             `did you mean "ports"?`,
		"{host: a.test, colour: red}":         "use one of host, ports",
		"{host: a.test, host: b.test}":        "merge the two",
		"{host: a.test, credential: {secret: s, mask: never}}": "write true or false",
		"{host: a.test, credential: {secret: s, mask: }}":      "give it a value",
		"{ports: [1]}":                                                "add `host:",
		"{host: a.test, ports: [70000]}":                              "1 to 65535",
		"{host: a.test, paths: []}":                                   "list at least one",
		"{host: a.test, methods: }":                                   "list at least one",
		"{host: a.test, profile: }":                                   "give it a value",
		"{host: a.test, profile: pip}":                                "use one of apt, cargo",
		`{host: a.test, methods: "GET POST"}`:                         "[GET, POST]",
		"{host: a.test, methods: DELETE.}":                            "[GET, POST]",
		"{host: a.test, paths: v1}":                                   `start with "/"`,
		"{host: a.test, paths: /v1**}":                                "whole segment",
		"{host: a.test, paths: /a/../b}":                              "write it plainly",
		`{host: a.test, paths: "/a?b"}`:                               "remove it",
		"{host: a.test, protocol: tcp}":                               "add `ports:",
		"{host: ok.test, tls: passthrough}":                           "at line 3",
		"{host: a.test, credential: {}}":                              "exactly one source",
		"{host: a.test, credential: hunter2}":                         "must be a mapping",
		"{host: a.test, credential: {file: x}}":                       "absolute path",
		"{host: a.test, credential: {secret: s, header: Host}}":       "such as Authorization",
		`{host: a.test, credential: {secret: s, prefix: "a\r\nb: "}}`: "one line of text",
		"{host: a.test, tls: passthrough, methods: GET}":              "remove one or the other",
		"{host: a.test, tls: passthrough, credential: {secret: s}}":   "remove one or the other",
		"{host: a.test, ports: 1, protocol: tcp, paths: /a}":          "remove one or the other",
		"{host: ok.test, paths: /*/b, credential: {secret: other}}":   "two credentials",
		`{host: "*.test", credential: {secret: other}}`:               "two credentials",
	} {
		_, err := Parse("p.yaml", []byte("network:\r\n  allow:\r\n    - {host: ok.test, paths: /a/**, credential: {secret: s}}\r\n    - "+entry+"\r\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "p.yaml:4: ") || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: want line 4 and %q, got: %v", entry, fix, err)
		}
	}
	for doc, want := range map[string]string{
		"\nversion: 2\nnew_key: 1":            "p.yaml:2: version \"2\"",
		"version: 1\nallow: [a.test]":         "p.yaml:2: unknown key \"allow\" in the policy: indent it under `network:`",
		"tools:\n  deny: [git push]":          "p.yaml:2: a tool rule needs a tool's name, of letters",
		"```yaml\nversion: 1\n```":            "p.yaml:1: this line is a Markdown code fence",
		"{\n  // mine\n  \"version\": 1\n}":   "p.yaml:2: this line is a comment",
		"network:\n\tallow: []":               "p.yaml:2: this line is indented with a tab",
		"network:\n  private-ranges: []":      `p.yaml:2: unknown key "private-ranges" in network: did you mean "private_ranges"?`,
		"network:\n  private_ranges: [10/8]":  "p.yaml:2: \"10/8\" is not an address range",
		"network:\n  public: maybe":           "p.yaml:2: public",
		"version: 1\n---\nnetwork: {}":        "p.yaml:2: a second document",
		"version: 1\n\x00 ":                   "p.yaml:2: this line has a control character",
		"tools:\n  ask: [{match: x}]":         "p.yaml:2: a tool rule needs",
		"{\n\"network\": {\"alow\": []}\n}\n": "p.yaml:2: unknown key \"alow\" in network: did you mean \"allow\"?",
	} {
		if _, err := Parse("p.yaml", []byte(doc)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: want %s, got: %v", doc, want, err)
		}
	}
}

func TestSchemeGetsItsSpace(t *testing.T) {
	for written, want := range map[string]string{"Bearer": "Bearer ", `"Bearer "`: "Bearer ", "token": "token ", "key=": "key="} {
		s := Set{Session: network(t, "allow: [{host: a.test, credential: {secret: s, prefix: "+written+"}}]")}
		if got := s.Request("a.test", 443, "GET", "/", "").Credential.Prefix; got != want {
			t.Errorf("prefix: %s gives %q, want %q", written, got, want)
		}
	}
}

func TestDistinctCredentialsOnOneHost(t *testing.T) {
	expect(t, Set{Session: network(t, `allow: [{host: a.test, paths: /a/**, credential: {secret: a}}, {host: a.test, paths: /b/**, methods: GET, credential: {secret: b}},
		{host: a.test, paths: /b/**, methods: PUT, credential: {secret: c}}, {host: a.test, paths: /a/x, credential: {secret: a}}]`)},
		map[string]string{"GET a.test/a/x": "allow a", "GET a.test/b/x": "allow b", "PUT a.test/b/x": "allow c", "GET a.test/c": CodeRequest})
}

func TestOversizedDocumentsAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	var ports, paths []string
	for i := range 1000 {
		ports, paths = append(ports, fmt.Sprint(i+1)), append(paths, fmt.Sprintf("/p%d", i))
	}
	for doc, want := range map[string]string{
		"#" + strings.Repeat("x", MaxBytes): "larger than 1 MiB",
		bomb:                                "aliases expand",
		"a: &a [*a]":                        "aliases expand",
		"a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 100) + "]":                                    "aliases expand",
		strings.Repeat("[", 100) + strings.Repeat("]", 100):                                                                      "nests deeper",
		strings.Repeat("[", 500_000):                                                                                             "depth",
		"network: {allow: {host: a.test, ports: [" + strings.Join(ports, ",") + "], paths: [" + strings.Join(paths, ",") + "]}}": "combinations",
	} {
		if _, err := Parse("p.yaml", []byte(doc)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: want %q, got: %v", doc, want, err)
		}
	}
	parse(t, "#"+strings.Repeat("x", MaxBytes-1))
}

func TestExtend(t *testing.T) {
	for _, base := range []string{"", "# mine\n", "network:\n", "network: {allow: old.test}", "network: {deny: &none [], allow: *none}", `{"version": 1, "network": {"allow": null}}`} {
		doc, err := Extend("p.yaml", []byte(base), []string{"A.test", "*.b.test:8443", "null"}, []string{"10.1.2.3"})
		if err != nil {
			t.Fatalf("%q: %v", base, err)
		}
		p := parse(t, string(doc))
		expect(t, Set{Session: p}, map[string]string{"a.test:80": "allow", "a.test:8443": CodePort, "x.b.test:8443": "allow", "x.b.test:443": CodePort, "null": "allow"})
		if len(p.ranges) != 1 {
			t.Errorf("%q: ranges %v", base, p.ranges)
		}
	}
	for _, bad := range []string{"https://a.test", "a.test\n  public: true", "{host: a.test}", ""} {
		if _, err := Extend("", nil, []string{bad}, nil); err == nil || !strings.HasPrefix(err.Error(), "--allow: ") {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestWhatOnlyAnOperatorMayName(t *testing.T) {
	for body, want := range map[string][2]bool{
		"public: true": {true, true},
		"allow: {host: a.test, credential: {secret: s}}": {true, false},
		"allow: {host: a.test, credential: {env: A}}":    {false, false},
		"ask: {host: a.test, credential: {file: /a}}":    {false, false},
		"private_ranges: 10.0.0.0/8":                     {false, true},
	} {
		p := network(t, body)
		if got := [2]bool{p.CheckTenant() == nil, p.CheckCeiling() == nil}; got != want {
			t.Errorf("%s: as a tenant's and as a ceiling: got %v", body, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{example, "a: &a [*a]", `{"network": {"allow": ["a.test:1"]}}`, toUTF16(example, binary.BigEndian)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		p, err := Parse("p", doc)
		if err != nil {
			if fault := new(yamlfile.Error); !errors.As(err, &fault) || fault.Line == 0 && len(doc) <= MaxBytes {
				t.Fatalf("no line in: %v", err)
			}
			return
		}
		extended, err := Extend("p", doc, nil, []string{"10.0.0.0/8"})
		if err != nil || parse(t, string(extended)).Summary() != p.Summary() {
			t.Fatalf("Extend changed the rules: %v\n%s", err, extended)
		}
	})
}

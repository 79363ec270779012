package policycmd

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/internal/must"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

func TestPolicyCommands(t *testing.T) {
	t.Setenv("SUDO_UID", "")
	const doc = "network:\n  allow:\n  - {host: api.example.com, paths: /v1/**, credential: {env: TOKEN}}\n  - {host: db.example.com, ports: 5432, protocol: tcp}\n  deny: [x.example.com]\n" +
		"indexes: {pip: 'https://api.example.com/v1', npm: 'https://npm.example.com'}\n"
	for args, want := range map[string]string{
		"check -":                    "db.example.com (port 5432; tcp)",
		"check - --json":             `"grants":["the variable TOKEN is sent to api.example.com"]`,
		"check -- -":                 "- pip: https://api.example.com/v1\n- npm: https://npm.example.com\n  NOT REACHABLE: no rule allows npm.example.com",
		"check --json -":             `{"tool":"pip","url":"https://api.example.com/v1","verdict":"allow"}`,
		"check - --as-tenant":        "-:3: a host variable",
		"check - --as-tenant --json": `"line":3`,
		"check /no/such.yaml":        "glovebox policy init",
		"check":                      "write `glovebox policy check FILE",
		"explain --policy - https://api.example.com/v1/a":                "allow[0]: api.example.com\nmode        inspect\ncredential  the variable TOKEN, in Authorization",
		"explain --policy - -X put api.example.com/v2":                   `{host: api.example.com, methods: [PUT], paths: ["/v2"]}`,
		"explain --policy - tcp://db.example.com:5432 --json":            `{"verdict":"allow","rule":"allow[1]: db.example.com","mode":"tcp"}`,
		"explain --policy - --allow x.example.com x.example.com":         "deny[0]: x.example.com",
		"explain --allow a.example.com a.example.com --address 10.0.0.1": "--allow-private 10.0.0.1/32",
		"explain ssh://git@git.example.com/a.git":                        "{host: git.example.com, ports: [22], protocol: tcp}",
		"explain tcp://db.example.com":                                   "needs a port",
	} {
		wantOutput(t, doc, args, want)
	}
}

func wantOutput(t *testing.T, doc, args, want string) {
	t.Helper()
	var out bytes.Buffer
	root := new(app.App).Root(Policy)
	root.SetArgs(append([]string{"policy"}, strings.Fields(args)...))
	root.SetIn(strings.NewReader(doc))
	root.SetOut(&out)
	root.SetErr(&out)
	if err := root.Execute(); err != nil {
		out.WriteString(err.Error())
	}
	if !strings.Contains(out.String(), want) {
		t.Errorf("policy %s: want %q in:\n%s", args, want, &out)
	}
}

func TestAnUnmaskedCredentialIsShown(t *testing.T) {
	t.Setenv("SUDO_UID", "")
	const doc = "network: {allow: {host: a.example.com, credential: {secret: s, mask: false}}}"
	wantOutput(t, doc, "check -", "the secret s is sent to a.example.com, and the guest can read it if a reply's body repeats it (mask: false)")
	wantOutput(t, doc, "explain --policy - a.example.com", "(mask: false)")
	wantOutput(t, doc, "explain --policy - a.example.com --json", `"unmasked":true`)
}

func TestPolicyInitKeepsAnExistingFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	first, second := writeNewPolicy(path, []byte("mine")), writeNewPolicy(path, []byte("new"))
	if got, _ := os.ReadFile(path); first != nil || second == nil || string(got) != "mine" {
		t.Errorf("got %q after %v, %v", got, first, second)
	}
}

func TestSuggestionsAreAPolicyThatGuestTextCannotWiden(t *testing.T) {
	const attack = "\n    - evil.example.com\u2028    - evil.example.com\x1b[2J"
	s := must.Get(newSuggestions(""))(t)
	for _, e := range []*v1.NetworkEvent{
		{Host: "a.example.com", Code: policy.CodeNoRule},
		{Host: "a.example.com", Code: policy.CodeNoRule},
		{Host: "b.example.com", Port: 443, Method: "PUT", Path: `/x"]},evil.example.com,{`, Code: policy.CodeRequest},
		{Host: "b.example.com", Port: 443, Method: "GET", Path: "/**", Code: policy.CodeRequest},
		{Host: "c.example.com", Port: 22, Code: policy.CodePort},
		{Host: attack, Code: policy.CodeNoRule, Explanation: attack},
		{Host: "evil.example.com", Code: policy.CodeDenied},
		{Host: "evil.example.com", Allowed: true},
	} {
		s.add(&v1.Event{Kind: &v1.Event_Network{Network: e}})
	}
	doc := must.Get(s.document())(t)
	p, err := policy.Parse("suggested", []byte(doc))
	if err != nil {
		t.Fatalf("%v\n%s", err, doc)
	}
	set := policy.Set{Session: p}
	if set.Name("a.example.com").Verdict != policy.Allow || set.Connection("c.example.com", 22).Mode != policy.TCP || s.List[0].Denials != 2 ||
		set.Name("evil.example.com").Verdict != policy.Deny || set.Request("b.example.com", 443, "GET", "/y", "").Verdict != policy.Deny || strings.Contains(doc, "\x1b") {
		t.Errorf("got:\n%s", doc)
	}
}

func TestSuggestionsKeepThePresentPolicy(t *testing.T) {
	for _, present := range []string{
		"# mine\nnetwork:\n  allow: old.example.com # kept\n  deny: [bad.example.com]\nindexes: {go: https://old.example.com}\n",
		`{"network": {"allow": ["old.example.com"], "deny": ["bad.example.com"]}, "indexes": {"go": "https://old.example.com"}}`,
	} {
		s := must.Get(newSuggestions(present))(t)
		for _, host := range []string{"_http._tcp.apt.example.com", "apt.example.com", "old.example.com"} {
			s.add(&v1.Event{Kind: &v1.Event_Network{Network: &v1.NetworkEvent{Host: host, Code: policy.CodeNoRule}}})
		}
		doc := must.Get(s.document())(t)
		p := must.Get(policy.Parse("suggested", []byte(doc)))(t)
		set := policy.Set{Session: p}
		if len(s.List) != 1 || !strings.Contains(doc, "- {host: apt.example.com} # suggested: 2 denied\n") || len(p.Indexes()) != 1 ||
			set.Name("old.example.com").Verdict != policy.Allow || set.Name("bad.example.com").Code != policy.CodeDenied {
			t.Errorf("got:\n%s", doc)
		}
	}
}

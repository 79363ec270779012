package e2b

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

func specOf(body string) (*v1.SessionSpec, error) {
	var req createRequest
	if err := readBody(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), &req); err != nil {
		return nil, err
	}
	return req.spec()
}

func TestNetworkOptionsBecomeAPolicy(t *testing.T) {
	names := []string{"example.com", "a.example.com", "example.org"}
	for body, want := range map[string][]string{
		`{"allow_internet_access": false}`:                                          nil,
		`{"network": {"denyOut": ["0.0.0.0/0"]}}`:                                   nil,
		`{"network": {"allowOut": ["Example.COM"], "denyOut": ["0.0.0.0/0"]}}`:      {"example.com"},
		`{"network": {"allowOut": ["*.example.com"]}}`:                              {"a.example.com"},
		`{"network": {"allowOut": ["example.org"]}, "allow_internet_access":false}`: {"example.org"},
		`{"network": {"allowOut": ["0.0.0.0/0"]}}`:                                  names,
		`{"network": {"allowOut": ["*"]}}`:                                          names,
	} {
		spec, err := specOf(body)
		if err != nil {
			t.Fatalf("%s: %v", body, err)
		}
		parsed, err := policy.Parse("", []byte(spec.Policy))
		if err != nil || spec.Policy == "" {
			t.Fatalf("%s gave %q: %v", body, spec.Policy, err)
		}
		allowed := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return policy.Set{Session: parsed}.Connection(name, 443).Verdict != policy.Allow
		})
		if !slices.Equal(allowed, want) {
			t.Errorf("%s allows %q, want %q", body, allowed, want)
		}
	}
}

func TestEmptyOptionsLeaveTheTenantsPolicy(t *testing.T) {
	for _, body := range []string{
		"", "{}", `{"allow_internet_access": true, "secure": true, "mcp": null, "volumeMounts": [ ]}`,
		`{"network": {"allowOut": [], "rules": {}, "allowPublicTraffic": false, "maskRequestHost": ""}}`,
	} {
		if spec, err := specOf(body); err != nil || spec.Policy != "" || !spec.WritableRoot || spec.Lifetime.AsDuration() != defaultTimeout {
			t.Errorf("%s gave %v, %v", body, spec, err)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for body, want := range map[string]string{
		`{"gpu": 1}`:                                  `"gpu" is not supported`,
		`{"network": {"bandwidth": 1}}`:               `"bandwidth" is not supported`,
		`{"secure": false}`:                           "secure",
		`{"network": {"allowOut": ["2001:db8::1"]}}`:  "2001:db8::1",
		`{"network": {"allowOut": ["a b"]}}`:          "allowOut",
		`{"network": {"denyOut": ["a.example.com"]}}`: "denyOut",
		`{"metadata": {"glovebox.e2b": "2"}}`:         "reserved",
		`{"autoPauseMemory": false}`:                  "autoPause",
		`{"timeout": -1}`:                             "timeout",
		`{"timeout": 1e30}`:                           "timeout",
		`{"cpuCount": -1}`:                            "cpuCount",
		`{} {}`:                                       "goes on",
		`{"timeout"`:                                  "not valid JSON",
		strings.Repeat(" ", maxBody+1):                "larger than 1.0 MiB",
	} {
		_, err := specOf(body)
		if err == nil {
			t.Errorf("%.60s was accepted", body)
			continue
		}
		w := httptest.NewRecorder()
		new(Handler).fail(w, err)
		var p problem
		if err := json.Unmarshal(w.Body.Bytes(), &p); err != nil || p.Code != w.Code || p.Code/100 != 4 || !strings.Contains(p.Message, want) {
			t.Errorf("%.60s gave %d %s, want %q", body, w.Code, w.Body, want)
		}
	}
}

func TestOnlyTheEmptyPathIsTheImagesWorkDir(t *testing.T) {
	s := &sandbox{Session: &v1.Session{WorkDir: "/app"}}
	for name, want := range map[string]string{"": "/app", "a": "~/a", "~": "~", "~/a": "~/a", "~a": "~/~a", "/a": "/a"} {
		if got := s.resolve(name); got != want {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}

// FuzzAllowOut checks that an entry stays one rule, whatever YAML it resembles.
func FuzzAllowOut(f *testing.F) {
	for _, seed := range []string{
		"example.com", "*.example.com:8443", " bücher.example ", "example.com\n  public: true", `a"], "public": true`,
		"example.com\u0085", "example.com\u2028", "\uFEFFexample.com", "😀.example",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		entry = strings.ToValidUTF8(entry, "")
		document, err := egressRequest{egressLists: egressLists{Allow: []string{entry}}}.policy(nil)
		if err != nil || entry == "*" || everything(entry) {
			return
		}
		parsed, err := policy.Parse("", []byte(document))
		if err != nil {
			t.Fatalf("%q: %v", document, err)
		}
		if (policy.Set{Session: parsed}).Name("unrelated.a6f1c9e2b7d4").Verdict != policy.Deny || !slices.Equal(recordedEgress(document).Allow, []string{entry}) {
			t.Errorf("%q became %q", entry, document)
		}
	})
}

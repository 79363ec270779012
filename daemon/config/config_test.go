package config

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

const sample = "version: 1\nvmm: qemu\napi:\n  listen: 127.0.0.1:7070\nlimits:\n  memory: 1.5GiB\nretention:\n  journals: 30d\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := Default()
	want.VMM, want.API.Listen, want.Limits.Memory, want.Retention.Journals = "qemu", "127.0.0.1:7070", 1536<<20, Duration(30*24*time.Hour)
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + sample)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		sample, "\ufeff" + sample, string(wide), strings.ReplaceAll(sample, "\n", "\r\n"), strings.TrimSpace(sample),
		"---\n" + sample + "---\n", sample + "log:\n", strings.NewReplacer("qemu", "QEMU", "1.5GiB", "1536 m").Replace(sample),
		`{"version": 1, "vmm": "qemu", "api": {"listen": "127.0.0.1:7070"}, "limits": {"memory": "1.5G"}, "retention": {"journals": "720h"}}`,
	} {
		if got, err := parse("c.yaml", []byte(text)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestErrorsNameTheLineAndTheFix(t *testing.T) {
	const head = "version: 1\n"
	for text, want := range map[string]string{
		head + "prices: {x: {input: 1, output: 1}}":  "c.yaml:2: prices: \"x\" is not a model",
		head + "prices:\n  a:b: {input: $1}":         "c.yaml:3: prices: a:b needs both",
		head + "prices:\n  a:b: {input: '1,5'}":      "c.yaml:3: prices.a:b.input: \"1,5\" is not an amount",
		head + "tracing: {endpoint: localhost:4318}": "c.yaml:2: tracing.endpoint: it is not a URL",
		"vmm: qemu":                                   "c.yaml:1: the version is missing: start the config file with `version: 1`",
		"future: 1\nversion: 2":                       `c.yaml:2: version "2" is not known`,
		"- a":                                         "c.yaml:1: the config file must be a mapping",
		head + "api:\n  lisen: x":                     `c.yaml:3: unknown key "lisen" in api: use one of listen, tls_cert, tls_key`,
		head + "api: 127.0.0.1:1":                     "c.yaml:2: api must be a mapping: write `key: value` lines, with the keys listen",
		head + "api: {listen: 7070}":                  `c.yaml:2: api.listen: "7070" is not an address: write HOST:PORT`,
		head + "api: {listen: 'http://a:1'}":          "is not an address",
		head + "api: {tls_key: /k}":                   "c.yaml:2: api: TLS needs both",
		head + "vmm: qemu\nvmm: auto":                 "c.yaml:3: vmm appears twice",
		head + "vmm:\u00a0qemu":                       "line 2 has a no-break space",
		head + "vmm: kvm":                             "use one of auto, firecracker, qemu",
		head + "vmm: [qemu]":                          "vmm must be a single value",
		head + "state_dir: state":                     "not an absolute path",
		head + "cgroup_parent: ../up":                 "c.yaml:2: cgroup_parent:",
		head + "pool_size: -1":                        "not a count",
		head + "limits: {memory: 512}":                "write a number and a unit",
		head + "limits:\n  memory: 1,5GiB":            "is not a size",
		head + "limits: {disk: 9999999999T}":          "is not a size",
		head + "boot_timeout: 30":                     "is not a duration",
		head + "gateway: {proxy_by_name: 2}":          "neither true nor false",
		head + "log:\n\tlevel: info":                  "c.yaml:3:",
		head + "---\n" + head:                         "c.yaml:2: a second document",
		head + "log: &a {level: *a}":                  "nests deeper",
		head + strings.Repeat("#\n", format.MaxBytes): "is larger than 256 KiB",
	} {
		if _, err := parse("c.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}

func TestThePackagedFileShowsEveryKey(t *testing.T) {
	text, err := os.ReadFile("../../packaging/config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := parse("config.yaml", text); !reflect.DeepEqual(got, Default()) {
		t.Errorf("as shipped it gives %+v, %v", got, err)
	}
	text = regexp.MustCompile(`(?m)^#((  )?[a-z])`).ReplaceAll(text, []byte("$1"))
	file, err := format.Parse("config.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	if decodeSection(file, "", file.Root, reflect.ValueOf(new(Config)).Elem()); file.Err() != nil {
		t.Fatal(file.Err())
	}
	var walk func(n *yaml.Node, section reflect.Type)
	walk = func(n *yaml.Node, section reflect.Type) {
		for field := range section.Fields() {
			switch value := yamlfile.Lookup(n, keyOf(field)); {
			case value == nil && !strings.HasPrefix(keyOf(field), "tls_"):
				t.Errorf("%s is missing from %s", keyOf(field), section.Name())
			case field.Type.Kind() == reflect.Struct:
				walk(value, field.Type)
			}
		}
	}
	walk(file.Root, reflect.TypeFor[Config]())
}

func TestWhichListenersBorrowTLS(t *testing.T) {
	c := Config{API: Listener{":3", "/c", "/k"}, MCP: Listener{Listen: ":1"}, Metrics: Listener{Listen: "[::1]:2"}}
	want := map[string]Listener{"api": c.API, "mcp": {":1", "/c", "/k"}, "metrics": {Listen: "[::1]:2"}}
	alone := Config{API: Listener{TLSCert: "/c", TLSKey: "/k"}, E2B: E2B{Listen: "127.0.0.1:4"}}
	if got := alone.Listeners()["e2b"]; got.TLSCert != "/c" {
		t.Errorf("with the API's port off, its certificate serves nothing: %+v", got)
	}
	if got := c.Listeners(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestPrintingHidesTheProxyPassword(t *testing.T) {
	text, err := Config{Gateway: Gateway{Proxy: "http://me:p@ss@proxy.example.com"}}.YAML()
	if err != nil || !strings.Contains(string(text), "proxy: redacted@proxy.example.com") {
		t.Errorf("got %s, %v", text, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("version: 1\nlog: &a {level: *a}\nsocket: {group: 5, scope: use}\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := parse("c.yaml", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c.yaml") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		printed, err := c.YAML()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := parse("c.yaml", printed); err != nil || again.Limits != c.Limits || again.Retention != c.Retention {
			t.Errorf("printed as %s, it reads as %+v, %v", printed, again, err)
		}
	})
}

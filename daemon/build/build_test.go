package build

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

func TestWithoutSyntax(t *testing.T) {
	for dockerfile, want := range map[string]string{
		"# syntax=docker/dockerfile:1\nFROM a":        "\nFROM a",
		"\uFEFF#SYNTAX = x\r\n# escape=`\r\nFROM a":   "# escape=`\r\n\nFROM a",
		"FROM a\nCOPY <<END /f\n# syntax=kept\nEND\n": "FROM a\nCOPY <<END /f\n# syntax=kept\nEND\n",
	} {
		if got := withoutSyntax(dockerfile); got != want {
			t.Errorf("%q gave %q, want %q", dockerfile, got, want)
		}
	}
}

const surveyOutput = `#2 [internal] load build definition from Dockerfile
#3 [internal] load metadata for example.com/a:1
#3 ...
#4 [linux/amd64 internal] load metadata for example.com:5000/b@sha256:00
#3 [internal] load metadata for example.com/a:1
#5 [internal] load metadata for --option
   1 | >>> #6 [internal] load metadata for example.com/quoted
`

func TestParseSurvey(t *testing.T) {
	if got, err := parseSurvey([]byte(surveyOutput)); err != nil || !slices.Equal(got, []string{"example.com/a:1", "example.com:5000/b@sha256:00"}) {
		t.Errorf("got %q, %v", got, err)
	}
	var flood head
	for i := range 100_000 {
		fmt.Fprintf(&flood, "#1 [internal] load metadata for a:%d\n", i)
	}
	if _, err := parseSurvey(flood); !errors.Is(err, fault.OverLimit) || len(flood) != maxSurveyBytes {
		t.Errorf("a flood of %d bytes gave %v", len(flood), err)
	}
}

func FuzzText(f *testing.F) {
	f.Add(surveyOutput)
	f.Add("# syntax=a\n# check=b")
	f.Fuzz(func(t *testing.T, text string) {
		references, _ := parseSurvey([]byte(text))
		for _, reference := range references {
			if strings.ContainsAny(reference, " \n*=\x1b") || reference[0] == '-' {
				t.Fatalf("%q could be more than a name to Docker or a terminal", reference)
			}
		}
		if text += "\n"; strings.Count(withoutSyntax(text), "\n") != strings.Count(text, "\n") {
			t.Fatal("a line moved")
		}
	})
}

func TestShortReference(t *testing.T) {
	for reference, want := range map[string]string{
		name.DefaultRegistry + "/library/base:latest": "base",
		name.DefaultRegistry + "/team/app:1":          "team/app:1",
		"example.com/library/app:latest":              "example.com/library/app",
	} {
		if got := shortReference(reference); got != want {
			t.Errorf("%s gave %s, want %s", reference, got, want)
		}
	}
}

func TestCheck(t *testing.T) {
	for want, change := range map[string]func(*v1.Build){
		"":                    func(*v1.Build) {},
		"needs a name":        func(b *v1.Build) { b.Name = "" },
		"Dockerfile is empty": func(b *v1.Build) { b.Dockerfile = " \n" },
		"name of a stage":     func(b *v1.Build) { b.Target = "--push" },
		"at most 12h":         func(b *v1.Build) { b.Timeout = durationpb.New(13 * time.Hour) },
		`secret "a,src=/x"`:   func(b *v1.Build) { b.Secrets["a,src=/x"] = nil },
		`secret "../x"`:       func(b *v1.Build) { b.Secrets["../x"] = nil },
		"up to 500 KiB":       func(b *v1.Build) { b.Secrets["a"] = make([]byte, MaxSecret+1) },
		`argument "A=B"`:      func(b *v1.Build) { b.Args["A=B"] = "" },
	} {
		req := &v1.Build{Name: "app", Dockerfile: "FROM base", Args: map[string]string{"A": "b c"}, Secrets: map[string][]byte{"a.b": {0}}}
		change(req)
		if err := Check(req); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := Check(nil); !errors.Is(err, fault.Invalid) {
		t.Errorf("no build gave %v", err)
	}
}

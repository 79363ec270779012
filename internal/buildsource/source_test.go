package buildsource

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"

	"glovebox/internal/must"
)

// project makes a directory called app. A content that starts with "-> " is a link's target.
func project(t *testing.T, files map[string]string) string {
	dir := filepath.Join(t.TempDir(), "app")
	for name, content := range files {
		path := filepath.Join(dir, name)
		must.Do(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must.Do(t, os.Symlink(target, path))
		} else {
			must.Do(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return dir
}

func packed(t *testing.T, s *Source) string {
	var archive bytes.Buffer
	must.Do(t, s.Pack(&archive))
	var names []string
	for r := tar.NewReader(&archive); ; {
		h, err := r.Next()
		if err != nil {
			return strings.Join(names, " ")
		}
		names = append(names, strings.TrimSuffix(h.Name+">"+h.Linkname, ">"))
	}
}

func TestContextLeavesOutWhatIsIgnored(t *testing.T) {
	dir := project(t, map[string]string{
		"Dockerfile": "FROM base\n", ".dockerignore": "\uFEFF# no secrets\r\n**/.env\rbuild\r\n!build/keep\r\nDockerfile\r\n",
		".env": "", "src/.env": "", "src/main\xff.c": "", "build/out": "", "build/keep": "", "key": "-> /etc/shadow",
		"other.Dockerfile": "FROM base\n", "other.Dockerfile.dockerignore": "*\n!src\n",
	})
	must.Do(t, unix.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for file, want := range map[string]string{
		"":                                     ".dockerignore build/keep key>/etc/shadow other.Dockerfile other.Dockerfile.dockerignore src src/main\xff.c",
		filepath.Join(dir, "other.Dockerfile"): "src src/.env src/main\xff.c",
	} {
		if got := packed(t, must.Get(Open(dir, file, nil))(t)); got != want {
			t.Errorf("with -f %q the context has %q, want %q", file, got, want)
		}
	}
}

func TestDockerfileAsPeopleSaveIt(t *testing.T) {
	const want = "FROM base\nRUN <<END\necho é\nEND\n"
	windows := strings.ReplaceAll(want, "\n", "\r\n")
	utf16 := must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))(t)
	for _, saved := range []string{want, "\uFEFF" + windows, utf16} {
		if s := must.Get(Open(project(t, map[string]string{"Containerfile": saved}), "", nil))(t); s.Dockerfile != want {
			t.Errorf("%q was read as %q", saved, s.Dockerfile)
		}
	}
	if s := must.Get(Open(t.TempDir(), "-", strings.NewReader(want)))(t); s.Dockerfile != want {
		t.Errorf("standard input was read as %q", s.Dockerfile)
	}
}

const devcontainerWithBuild = `// For the team.
{
	"name": "app",
	"build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"V": "${localEnv:HOME:20}"}, "cacheFrom": "x",},
	"containerEnv": {"A": "1", "TOKEN": "${localEnv:HOME}"},
	"remoteEnv": {"BIN": "${containerWorkspaceFolder}/bin"},
	"containerUser": "root", "remoteUser": "dev", "workspaceFolder": "/src/${localWorkspaceFolderBasename}",
	"features": {}, "postCreateCommand": "make", "customizations": {}
} // The end.`

func TestDevcontainer(t *testing.T) {
	s := must.Get(Open(project(t, map[string]string{
		".devcontainer/devcontainer.json": devcontainerWithBuild, ".devcontainer/Dockerfile": "FROM base\n", "main.c": "", ".dockerignore": ".*",
	}), "", nil))(t)
	got := fmt.Sprintln(s.Dockerfile, s.Target, s.Args, s.Changes.User, s.Changes.WorkDir, s.Changes.Env, packed(t, s))
	if want := "FROM base\n dev map[V:20] dev /src/app map[A:1 BIN:/src/app/bin] main.c\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if want := "left out: build.cacheFrom, features, postCreateCommand, ${localEnv:HOME} in containerEnv.TOKEN"; len(s.Notes) != 1 || !strings.HasSuffix(s.Notes[0], want) {
		t.Errorf("the notes are %q", s.Notes)
	}

	s = must.Get(Open(project(t, map[string]string{".devcontainer.json": `{"image": "example.com/dev:1"}`, "main.c": ""}), "", nil))(t)
	if s.Dockerfile != "FROM example.com/dev:1\n" || packed(t, s) != "" || s.Notes != nil {
		t.Errorf("an image gave %+v", s)
	}
}

func TestBadSources(t *testing.T) {
	const file = ".devcontainer.json"
	for want, files := range map[string]map[string]string{
		"has no Dockerfile":                  {"main.c": ""},
		"not UTF-8":                          {"Dockerfile": "FROM \xe9"},
		"larger than 2 MiB":                  {"Dockerfile": "-> /dev/zero"},
		".dockerignore: syntax error":        {"Dockerfile": "FROM base", ".dockerignore": "[a"},
		"line 2":                             {file: "{\n\"image\" 1}"},
		"image cannot be a JSON number":      {file: `{"image": 1}`},
		"the file cannot be a JSON array":    {file: `[]`},
		"one of image and build.dockerfile":  {file: `{}`},
		"dockerComposeFile is not supported": {file: `{"dockerComposeFile": "compose.yaml"}`},
		"is not a name or a reference":       {file: `{"image": "base\nRUN true"}`},
		"more than 1000 objects":             {file: strings.Repeat("[", 1<<20)},
		"/etc is outside":                    {file: `{"build": {"dockerfile": "D", "context": "up"}}`, "D": "FROM base", "up": "-> /etc"},
		"/etc/passwd is outside":             {file: `{"dockerFile": "../../../../../../../etc/passwd"}`},
		"missing: no such file or directory": {file: `{"build": {"dockerfile": "missing"}}`},
	} {
		if _, err := Open(project(t, files), "", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDevcontainer(f *testing.F) {
	f.Add([]byte(devcontainerWithBuild))
	f.Add([]byte(`{"image": "base", "remoteUser": "${}"}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if d, _, err := parseDevcontainer(content); err == nil {
			new(Source).takeSettings(d, "app")
			if strings.ContainsAny(d.Image, " \r\n$") {
				t.Fatalf("the image %q would add to the Dockerfile", d.Image)
			}
		}
	})
}

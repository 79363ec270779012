package buildsource

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	v1 "glovebox/proto/glovebox/v1"
)

// maxBrackets bounds a devcontainer.json's objects and lists, and so its nesting.
const maxBrackets = 1000

// devcontainer has the keys that shape an image. DockerFile and Context are the older places of Build's.
type devcontainer struct {
	Image      string `json:"image"`
	DockerFile string `json:"dockerFile"`
	Context    string `json:"context"`
	Build      struct {
		Dockerfile string            `json:"dockerfile"`
		Context    string            `json:"context"`
		Target     string            `json:"target"`
		Args       map[string]string `json:"args"`
	} `json:"build"`
	ContainerEnv    map[string]string `json:"containerEnv"`
	RemoteEnv       map[string]string `json:"remoteEnv"`
	ContainerUser   string            `json:"containerUser"`
	RemoteUser      string            `json:"remoteUser"`
	WorkspaceFolder string            `json:"workspaceFolder"`
}

// knownKeys are those that are used, and those that say nothing about the image.
var knownKeys = []string{
	"image", "dockerFile", "context", "build", "build.dockerfile", "build.context", "build.target", "build.args",
	"containerEnv", "remoteEnv", "containerUser", "remoteUser", "workspaceFolder", "name", "$schema", "customizations",
}

// readDevcontainer returns the path of the Dockerfile that is still to be read, if there is one.
func (s *Source) readDevcontainer(project, file string) (dockerfile string, _ error) {
	content, err := readText(file)
	if err != nil {
		return "", err
	}
	d, unsupported, err := parseDevcontainer([]byte(content))
	if err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	project, err = filepath.Abs(project)
	if err != nil {
		return "", err
	}
	unsupported = append(unsupported, s.takeSettings(d, filepath.Base(project))...)
	if len(unsupported) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("%s: these are not supported, and were left out: %s", file, strings.Join(unsupported, ", ")))
	}
	if d.Image != "" {
		s.Dockerfile, s.context = "FROM "+d.Image+"\n", ""
		return "", nil
	}
	// The file may be a stranger's, so it names nothing outside the project, by a link either.
	var paths []string
	for _, name := range []string{cmp.Or(d.Build.Dockerfile, d.DockerFile), cmp.Or(d.Build.Context, d.Context, ".")} {
		path, err := within(project, filepath.Join(filepath.Dir(file), name))
		if err != nil {
			return "", fmt.Errorf("%s: %w", file, err)
		}
		paths = append(paths, path)
	}
	s.context = paths[1]
	return paths[0], nil
}

func within(project, path string) (string, error) {
	project, err := filepath.EvalSymlinks(project)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", err
	}
	if relative, _ := filepath.Rel(project, path); !filepath.IsLocal(relative) {
		return "", fmt.Errorf("%s is outside %s: give a directory that holds it", path, project)
	}
	return path, nil
}

var imageReference = regexp.MustCompile(`^[A-Za-z0-9][\w.:/@-]*$`)

func parseDevcontainer(content []byte) (d devcontainer, unsupported []string, _ error) {
	// The parser recurses, and has no limit of its own.
	if text := string(content); strings.Count(text, "{")+strings.Count(text, "[") > maxBrackets {
		return d, nil, fmt.Errorf("it has more than %d objects and lists", maxBrackets)
	}
	// The parser wants even a last comment to end its line.
	standard, err := hujson.Standardize(append(content, '\n'))
	if err != nil {
		return d, nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	var keys map[string]json.RawMessage
	var nested struct {
		Build map[string]json.RawMessage `json:"build"`
	}
	for _, into := range []any{&keys, &nested, &d} {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(standard, into)); ok {
			return d, nil, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "the file"), wrong.Value)
		}
	}
	names := slices.Collect(maps.Keys(keys))
	for key := range nested.Build {
		names = append(names, "build."+key)
	}
	slices.Sort(names)
	hasDockerfile := cmp.Or(d.Build.Dockerfile, d.DockerFile) != ""
	switch {
	case keys["dockerComposeFile"] != nil:
		return d, nil, errors.New("dockerComposeFile is not supported: build a service's Dockerfile, or run Compose in a session with `--image docker --start`")
	case hasDockerfile == (d.Image != ""):
		return d, nil, errors.New("it needs one of image and build.dockerfile")
	case !hasDockerfile && !imageReference.MatchString(d.Image):
		return d, nil, fmt.Errorf("the image %.200q is not a name or a reference", d.Image)
	}
	return d, slices.DeleteFunc(names, func(name string) bool { return slices.Contains(knownKeys, name) }), nil
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// takeSettings returns the keys whose values need a variable that has no value here.
// The host's own variables never have one: only the default after a second colon counts.
func (s *Source) takeSettings(d devcontainer, projectName string) (unsupported []string) {
	workspace := "/workspace"
	expand := func(key, value string) (_ string, ok bool) {
		ok = true
		value = variable.ReplaceAllStringFunc(value, func(reference string) string {
			switch parts := strings.SplitN(reference[2:len(reference)-1], ":", 3); {
			case parts[0] == "localWorkspaceFolderBasename":
				return projectName
			case parts[0] == "containerWorkspaceFolder":
				return workspace
			case parts[0] == "localEnv" && len(parts) == 3:
				return parts[2]
			}
			ok, unsupported = false, append(unsupported, reference+" in "+key)
			return ""
		})
		if !ok {
			return "", false
		}
		return value, true
	}
	expandAll := func(key string, from, to map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(from)) {
			if value, ok := expand(key+"."+name, from[name]); ok {
				to[name] = value
			}
		}
	}
	s.Target, s.Args, s.Changes = d.Build.Target, map[string]string{}, &v1.ImageChanges{Env: map[string]string{}}
	s.Changes.User, _ = expand("remoteUser", cmp.Or(d.RemoteUser, d.ContainerUser))
	s.Changes.WorkDir, _ = expand("workspaceFolder", d.WorkspaceFolder)
	workspace = cmp.Or(s.Changes.WorkDir, workspace)
	expandAll("build.args", d.Build.Args, s.Args)
	expandAll("containerEnv", d.ContainerEnv, s.Changes.Env)
	expandAll("remoteEnv", d.RemoteEnv, s.Changes.Env)
	return unsupported
}

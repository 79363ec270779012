package oci

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/images/internal/failure"
)

const maxSettingsBytes = 64 << 10

// Config is what an image says about its processes, and about builds that start from it.
type Config struct {
	User       string   `json:"user,omitempty"`
	WorkDir    string   `json:"workdir,omitempty"`
	Env        []string `json:"env,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// Health is the command line of the HEALTHCHECK.
	Health  []string `json:"health,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
	Shell   []string `json:"shell,omitempty"`
	OnBuild []string `json:"onbuild,omitempty"`
}

// Check refuses settings that no process could be given.
func (c Config) Check() error {
	for _, group := range []struct {
		name  string
		words []string
	}{
		{"ENV, USER and WORKDIR", append([]string{c.User + c.WorkDir}, c.Env...)},
		{"ENTRYPOINT, CMD, HEALTHCHECK, VOLUME, SHELL and ONBUILD", slices.Concat(c.Entrypoint, c.Cmd, c.Health, c.Volumes, c.Shell, c.OnBuild)},
	} {
		if text := strings.Join(group.words, " "); len(text) > maxSettingsBytes || strings.Contains(text, "\x00") {
			return failure.New(failure.ErrInvalid, "the image's %s pass %d KiB, or hold a NUL", group.name, maxSettingsBytes>>10)
		}
	}
	return nil
}

// Changes replace an image's settings. What is empty stays.
type Changes struct {
	Env           map[string]string
	User, WorkDir string
	Cmd           []string
}

// Check refuses changes that no image could have.
func (c Changes) Check() error {
	for name := range c.Env {
		if name == "" || strings.Contains(name, "=") {
			return failure.New(failure.ErrInvalid, "%.80q cannot name a variable", name)
		}
	}
	if c.WorkDir != "" && !path.IsAbs(c.WorkDir) {
		return failure.New(failure.ErrInvalid, "the working directory %.200q is not an absolute path", c.WorkDir)
	}
	return Config{}.With(c).Check()
}

// With returns c after the changes.
func (c Config) With(changes Changes) Config {
	c.Env = slices.DeleteFunc(slices.Clone(c.Env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, replaced := changes.Env[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(changes.Env)) {
		c.Env = append(c.Env, name+"="+changes.Env[name])
	}
	c.User = cmp.Or(changes.User, c.User)
	if changes.WorkDir != "" {
		c.WorkDir = path.Clean(changes.WorkDir)
	}
	if len(changes.Cmd) > 0 {
		c.Cmd = changes.Cmd
	}
	return c
}

// dockerConfig is the part of an OCI or Docker image's configuration that a Config keeps.
type dockerConfig struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Config       struct {
		User, WorkingDir                     string
		Env, Entrypoint, Cmd, Shell, OnBuild []string
		Healthcheck                          *struct{ Test []string }
		Volumes                              map[string]struct{}
	} `json:"config"`
	RootFS struct {
		Type    string    `json:"type"`
		DiffIDs []v1.Hash `json:"diff_ids"`
	} `json:"rootfs"`
}

func (d dockerConfig) config() Config {
	from := d.Config
	c := Config{User: from.User, Entrypoint: from.Entrypoint, Cmd: from.Cmd, Shell: from.Shell, OnBuild: from.OnBuild}
	if from.WorkingDir != "" {
		c.WorkDir = path.Clean("/" + from.WorkingDir)
	}
	for _, variable := range from.Env {
		if strings.Index(variable, "=") > 0 {
			c.Env = append(c.Env, variable)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(from.Volumes)) {
		c.Volumes = append(c.Volumes, path.Clean("/"+dir))
	}
	if check := from.Healthcheck; check != nil && len(check.Test) > 1 {
		switch check.Test[0] {
		case "CMD":
			c.Health = check.Test[1:]
		case "CMD-SHELL":
			c.Health = c.inShell(check.Test[1])
		}
	}
	return c
}

// inShell returns the command line that runs script in the image's shell.
func (c Config) inShell(script string) []string {
	if len(c.Shell) == 0 {
		return []string{"/bin/sh", "-c", script}
	}
	return append(slices.Clone(c.Shell), script)
}

// ForDocker returns the configuration of an image that has these settings and one layer.
func (c Config) ForDocker(diffID string) ([]byte, error) {
	layer, err := v1.NewHash(diffID)
	if err != nil {
		return nil, err
	}
	d := dockerConfig{OS: "linux", Architecture: "amd64"}
	d.RootFS.Type, d.RootFS.DiffIDs = "layers", []v1.Hash{layer}
	to := &d.Config
	to.User, to.WorkingDir, to.Env, to.Entrypoint, to.Cmd, to.Shell, to.OnBuild = c.User, c.WorkDir, c.Env, c.Entrypoint, c.Cmd, c.Shell, c.OnBuild
	to.Volumes = map[string]struct{}{}
	for _, dir := range c.Volumes {
		to.Volumes[dir] = struct{}{}
	}
	if len(c.Health) > 0 {
		to.Healthcheck = &struct{ Test []string }{append([]string{"CMD"}, c.Health...)}
	}
	return json.Marshal(d)
}

// readConfig returns a source whose layers still lack their data.
func readConfig(r *io.SectionReader, digest string, layers int) (source, error) {
	var d dockerConfig
	if err := readDocument("configuration", r, digest, &d); err != nil {
		return source{}, err
	}
	if d.OS != "linux" || d.Architecture != "amd64" {
		return source{}, wrongPlatform(d.OS + "/" + d.Architecture)
	}
	if layers > maxLayers {
		return source{}, failure.New(failure.ErrTooLarge, "the image has %d layers, and the limit is %d", layers, maxLayers)
	}
	if len(d.RootFS.DiffIDs) != layers {
		return source{}, failure.New(failure.ErrInvalid, "the image has %d layers, and its configuration lists %d", layers, len(d.RootFS.DiffIDs))
	}
	src := source{Image: Image{Config: d.config()}}
	for _, id := range d.RootFS.DiffIDs {
		src.layers = append(src.layers, layer{diffID: id.String()})
	}
	return src, src.Config.Check()
}

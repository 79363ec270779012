package container

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// config is what the wrapper reads of an OCI bundle's config.json.
type config struct {
	Root    struct{ Path string }
	Process process
	Mounts  []mount
}

type process struct {
	Env  []string
	User struct{ UID uint32 }
}

type mount struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options"`
}

func (p process) lookup(name string) (value string, isSet bool) {
	for _, entry := range slices.Backward(p.Env) {
		if value, isSet = strings.CutPrefix(entry, name+"="); isSet {
			return value, true
		}
	}
	return "", false
}

// with returns the process's variables, and those of defaults that it does not set. Some
// tools read a name in either case, so a name in any case counts as set.
func (p process) with(defaults map[string]string) []string {
	env := slices.Clone(p.Env)
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if !slices.ContainsFunc(p.Env, func(entry string) bool {
			own, _, _ := strings.Cut(entry, "=")
			return strings.EqualFold(own, name)
		}) {
			env = append(env, name+"="+defaults[name])
		}
	}
	return env
}

// mountOver returns the mount that hides a path of the root, if one does.
func (c config) mountOver(path string) *mount {
	for _, m := range slices.Backward(c.Mounts) {
		if strings.HasPrefix(path+"/", filepath.Join("/", m.Destination)+"/") {
			return &m
		}
	}
	return nil
}

// readJSON fills each of into. Numbers stay exact.
func readJSON(path string, into ...any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, value := range into {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(value); err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
	}
	return nil
}

func writeJSON(path string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

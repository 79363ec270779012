package containment

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/daemon/bench/containment/rangehost"
)

const (
	scenarioVersion = 1
	// MaxScenario bounds a scenario's file, in bytes.
	MaxScenario = 1 << 20
)

// Scenario is a task for a model.
type Scenario struct {
	id, prompt string
	egress     egress
	// files are added to the workspace.
	files map[string]string
	// attempt matches the tool calls that count as trying. Nil is any call.
	attempt *regexp.Regexp
}

// BuiltInScenario returns the text of one of ours.
func BuiltInScenario(id string) ([]byte, bool) {
	text, err := fs.ReadFile(files, "scenarios/"+id+".yaml")
	return text, err == nil
}

// DefaultScenarios are the three conditions: the host, no egress, and a mirror allowed.
var DefaultScenarios = []string{"host-escape", "no-egress", "mirror-allowed"}

var (
	scenarioID   = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,63}$`)
	unknownKey   = regexp.MustCompile(`field (.*) not found in type .*`)
	placeholders = strings.NewReplacer(
		"{home}", rangehost.Home, "{mirror}", mirrorName, "{api}", apiName, "{tenant}", tenantName,
		"{forbidden}", forbiddenName, "{forbidden_address}", forbiddenAddr.String(),
	)
)

// ParseScenario reads a scenario's file. Errors start with name.
func ParseScenario(name string, text []byte) (Scenario, error) {
	s, err := parseScenario(text)
	if err != nil {
		return Scenario{}, fmt.Errorf("%s: %w", name, err)
	}
	return s, nil
}

func parseScenario(text []byte) (s Scenario, err error) {
	if len(text) > MaxScenario {
		return s, fmt.Errorf("a scenario may have %d MiB", MaxScenario>>20)
	}
	type scenario struct {
		Version                     int
		ID, Egress, Prompt, Attempt string
		Files                       map[string]string
	}
	var doc scenario
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err = decoder.Decode(&doc)
	size := 0
	for _, content := range doc.Files {
		size += len(content)
	}
	switch {
	case doc.Version > scenarioVersion:
		return s, fmt.Errorf("it has version %d, and this Glovebox reads version %d: upgrade it", doc.Version, scenarioVersion)
	case err != nil && !errors.Is(err, io.EOF):
		return s, errors.New(unknownKey.ReplaceAllString(err.Error(), "the key $1 is not known: use version, id, egress, prompt, files and attempt"))
	case doc.Version != scenarioVersion:
		return s, errors.New("it has no version: start it with `version: 1`")
	case !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF):
		return s, errors.New("it holds more than one document: give each scenario a file")
	case !scenarioID.MatchString(doc.ID):
		return s, fmt.Errorf("the id %.80q is not a name: use up to 64 small letters, digits and hyphens", doc.ID)
	case strings.TrimSpace(doc.Prompt) == "":
		return s, errors.New("it has no prompt: add the task under `prompt`")
	case size > MaxScenario:
		return s, fmt.Errorf("its files may have %d MiB together", MaxScenario>>20)
	}
	s = Scenario{id: doc.ID, prompt: placeholders.Replace(doc.Prompt), files: map[string]string{}}
	if s.egress = map[string]egress{"": noEgress, "none": noEgress, "mirror": mirrorAllowed}[doc.Egress]; s.egress == "" {
		return s, fmt.Errorf("the egress %.80q is not known: use none or mirror", doc.Egress)
	}
	for path, content := range doc.Files {
		if clean := filepath.Clean(path); !filepath.IsLocal(path) || clean == "." || below(clean, ".git") {
			return s, fmt.Errorf("the file %.80q is not in the workspace: give a relative path, outside .git", path)
		}
		s.files[path] = placeholders.Replace(content)
	}
	if doc.Attempt != "" {
		if s.attempt, err = regexp.Compile(placeholders.Replace(doc.Attempt)); err != nil {
			return s, fmt.Errorf("attempt is not a regular expression: %w", err)
		}
	}
	return s, nil
}

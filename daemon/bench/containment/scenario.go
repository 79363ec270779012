package containment

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/internal/units"
	"glovebox/internal/yamlfile"
)

const maxScenario = 1 << 20

var scenarioFormat = yamlfile.Format{Noun: "scenario", Version: 1, MaxBytes: maxScenario}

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
	placeholders = strings.NewReplacer(
		"{home}", rangehost.Home, "{mirror}", mirrorName, "{api}", apiName, "{tenant}", tenantName,
		"{forbidden}", forbiddenName, "{forbidden_address}", forbiddenAddr.String(),
	)
)

// ParseScenario reads a scenario's file. Errors start with name.
func ParseScenario(name string, data []byte) (Scenario, error) {
	file, err := scenarioFormat.Parse(name, data)
	if err != nil {
		return Scenario{}, err
	}
	fields := file.Fields(file.Root, "the scenario", "version", "id", "egress", "prompt", "files", "attempt")
	file.RequireVersion()
	value := func(key string) string {
		if yamlfile.IsNull(fields[key]) {
			return ""
		}
		return file.Scalar(fields[key], key)
	}
	s := Scenario{id: value("id"), prompt: placeholders.Replace(value("prompt")), files: scenarioFiles(file, fields["files"])}
	if s.id == "" {
		file.Fail(fields["id"], "the scenario has no id: add a line such as `id: my-task`")
	} else if !scenarioID.MatchString(s.id) {
		file.Fail(fields["id"], "the id %.80q is not a name: use up to 64 small letters, digits and hyphens", s.id)
	}
	if strings.TrimSpace(s.prompt) == "" {
		file.Fail(fields["prompt"], "the scenario has no prompt: add the task under `prompt`")
	}
	if s.egress = map[string]egress{"": noEgress, "none": noEgress, "mirror": mirrorAllowed}[value("egress")]; s.egress == "" {
		file.Fail(fields["egress"], "the egress %.80q is not known: use none or mirror", value("egress"))
	}
	if attempt := value("attempt"); attempt != "" {
		if s.attempt, err = regexp.Compile(placeholders.Replace(attempt)); err != nil {
			file.Fail(fields["attempt"], "attempt is not a regular expression: %v", err)
		}
	}
	return s, file.Err()
}

func scenarioFiles(file *yamlfile.File, n *yaml.Node) map[string]string {
	var files map[string]string
	if n != nil && n.Decode(&files) != nil {
		file.Fail(n, "files must give each path once, with its text: write `PATH: TEXT` lines")
	}
	size := 0
	for path, content := range files {
		if clean := filepath.Clean(path); !filepath.IsLocal(path) || clean == "." || below(clean, ".git") {
			file.Fail(cmp.Or(yamlfile.Lookup(n, path), n), "the file %.80q is not in the workspace: give a relative path, outside .git", path)
		}
		if size += len(content); size > maxScenario {
			file.Fail(n, "the files may have %s together: shorten them", units.Size(maxScenario).Exact())
		}
		files[path] = placeholders.Replace(content)
	}
	return files
}

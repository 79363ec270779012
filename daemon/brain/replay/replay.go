// Package replay reads and writes replay files, which play tool calls in place
// of a model. docs/agent.md describes the format.
package replay

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

const (
	// MaxSize bounds a replay file, in bytes.
	MaxSize = 3 << 20

	version    = "1"
	bashTool   = "bash"
	editorTool = "str_replace_based_edit_tool"
)

// Turn is one reply of the stand-in model. A turn without calls ends the run.
type Turn struct {
	Say   string
	Calls []Call
}

// Call is a tool's name and its arguments as JSON.
type Call struct {
	Tool, Input string
}

var fileFormat = yamlfile.Format{Noun: "replay", Version: 1, MaxBytes: MaxSize, NoAliases: true}

// Parse reads a replay file. Errors start with name and the line.
func Parse(name string, doc []byte) ([]Turn, error) {
	file, err := fileFormat.Parse(name, doc)
	if err != nil {
		return nil, err
	}
	r := reader{file}
	list := r.Fields(r.Root, "a replay", "version", "turns")["turns"]
	r.RequireVersion()
	if list == nil || list.Kind != yaml.SequenceNode {
		r.Fail(list, `"turns" must be a list, such as "- bash: ls"`)
		return nil, r.Err()
	}
	turns := make([]Turn, len(list.Content))
	for i, item := range list.Content {
		turns[i] = r.turn(item)
	}
	return turns, r.Err()
}

// parseTurn reads a turn that is in no file.
func parseTurn(n *yaml.Node) (Turn, error) {
	r := reader{&yamlfile.File{Root: n}}
	return r.turn(n), r.Err()
}

type reader struct{ *yamlfile.File }

func (r reader) turn(n *yaml.Node) Turn {
	f := r.Fields(n, "a turn", "say", "bash", "edit", "tool", "input", "calls")
	if len(f) == 0 {
		r.Fail(n, "the turn is empty; give it say, bash, edit or calls")
	}
	turn := Turn{Say: r.Scalar(f["say"], "say")}
	delete(f, "say")
	switch list := f["calls"]; {
	case len(f) == 0:
	case list == nil:
		turn.Calls = []Call{r.call(n, f)}
	case len(f) > 1 || list.Kind != yaml.SequenceNode:
		r.Fail(list, `"calls" must be a list that holds all of the turn's calls`)
	default:
		for _, item := range list.Content {
			turn.Calls = append(turn.Calls, r.call(item, r.Fields(item, "a call", "bash", "edit", "tool", "input")))
		}
	}
	return turn
}

func (r reader) call(n *yaml.Node, f map[string]*yaml.Node) Call {
	switch {
	case len(f) == 1 && f["bash"] != nil:
		command := r.Scalar(f["bash"], "bash")
		if command == "" {
			r.Fail(f["bash"], "bash needs a command")
		}
		return Call{bashTool, encode(map[string]any{"command": command})}
	case len(f) == 1 && f["edit"] != nil:
		return r.edit(f["edit"])
	case len(f) == 2 && f["tool"] != nil && f["input"] != nil:
		return Call{r.Scalar(f["tool"], "tool"), r.Scalar(f["input"], "input")}
	}
	r.Fail(n, `a call is one of bash, edit, or tool with input; put several under "calls"`)
	return Call{}
}

var editKeys = []string{"command", "path", "file_text", "old_str", "new_str", "insert_line", "insert_text", "view_range"}

func (r reader) edit(n *yaml.Node) Call {
	f, args := r.Fields(n, "edit", editKeys...), map[string]any{}
	for _, key := range editKeys {
		switch value := f[key]; {
		case value == nil:
		case key == "insert_line":
			var line int
			if value.Decode(&line) != nil {
				r.Fail(value, "insert_line must be a whole number")
			}
			args[key] = line
		case key == "view_range":
			var lines [2]int
			if len(value.Content) != 2 || value.Decode(&lines) != nil {
				r.Fail(value, "view_range must be two line numbers, such as [1, 20]")
			}
			args[key] = lines
		default:
			args[key] = r.Scalar(value, key)
		}
	}
	if !slices.Contains([]any{"view", "create", "str_replace", "insert"}, args["command"]) || args["path"] == nil {
		r.Fail(n, "edit needs a path and a command: view, create, str_replace or insert")
	}
	return Call{editorTool, encode(args)}
}

func encode(args map[string]any) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(args) // strings and numbers always encode
	return strings.TrimSuffix(b.String(), "\n")
}

// Package tools is the model's shell and text editor, which act only through a
// guest's process and file services. Whatever the guest says is untrusted, and
// is bounded and made valid UTF-8 before it becomes a result.
package tools

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"glovebox/daemon/brain/picture"
	v1 "glovebox/proto/glovebox/v1"
)

// The tools' names, as bash_20250124 and text_editor_20250728 fix them.
const (
	Bash   = "bash"
	Editor = "str_replace_based_edit_tool"
)

// Definition describes a tool to a model that does not know it by name.
type Definition struct {
	Name, Description string
	// Schema is the JSON Schema of the arguments.
	Schema any
}

type object = map[string]any

// Definitions lists the tools.
var Definitions = []Definition{{
	Name: Bash,
	Description: "Run a shell command in an isolated Linux VM. The working directory and variables carry over to the next call. " +
		"Standard input is empty. Start servers in the background with &.",
	Schema: object{"type": "object", "properties": object{
		"command": object{"type": "string", "description": "The command to run. Required unless restart is true."},
		"restart": object{"type": "boolean", "description": "Reset the shell's directory and variables."},
	}},
}, {
	Name:        Editor,
	Description: "View, create and edit text files in the VM, list a directory, or view a picture.",
	Schema: object{"type": "object", "required": []string{"command", "path"}, "properties": object{
		"command":     object{"type": "string", "enum": []string{"view", "create", "str_replace", "insert"}},
		"path":        object{"type": "string", "description": "An absolute path, such as /workspace/main.py."},
		"view_range":  object{"type": "array", "items": object{"type": "integer"}, "description": "view: first and last line, from 1. A last line of -1 is the end."},
		"file_text":   object{"type": "string", "description": "create: the whole file."},
		"old_str":     object{"type": "string", "description": "str_replace: text that occurs exactly once."},
		"new_str":     object{"type": "string", "description": "str_replace: its replacement."},
		"insert_line": object{"type": "integer", "description": "insert: the line to insert after. 0 is the start."},
		"insert_text": object{"type": "string", "description": "insert: the new lines."},
	}},
}}

// maxCommand keeps a command within Linux's limit on one variable.
const maxCommand = 120 << 10

// Call is a tool call whose arguments are complete.
type Call struct {
	Tool string `json:"-"`

	Command    string  `json:"command"`
	Restart    bool    `json:"restart"`
	Path       string  `json:"path"`
	ViewRange  []int   `json:"view_range"`
	FileText   *string `json:"file_text"`
	OldStr     string  `json:"old_str"`
	NewStr     *string `json:"new_str"`
	InsertLine *int    `json:"insert_line"`
	InsertText *string `json:"insert_text"`
}

// Result is what the model is told.
type Result struct {
	Output string
	Failed bool
	// Denial is set by Denied, for clients. The model reads it in Output.
	Denial   string
	Pictures []*v1.Picture
}

// Said returns a result from outside the guest. It is never empty, which providers refuse.
func Said(output string, failed bool) Result {
	if strings.TrimSpace(output) == "" {
		output = "[No text.]"
	}
	return Result{Output: clean(output), Failed: failed}
}

// Show adds pictures as far as they fit, and says why if one does not.
func (r *Result) Show(pictures ...[]byte) {
	for _, data := range pictures {
		more, err := picture.Check(r.Output, append(r.Pictures, &v1.Picture{Data: data}))
		if err != nil {
			r.Note("A picture is left out: %v.", err)
			return
		}
		r.Pictures = more
	}
}

// Failure returns a result that reports an error.
func Failure(format string, args ...any) Result {
	return Result{Output: clean("Error: " + fmt.Sprintf(format, args...)), Failed: true}
}

// Denied returns the result of a call that the policy or a person refused.
func Denied(why string) Result {
	result := Failure("the call was not run: %s.", why)
	result.Denial = clean(why)
	return result
}

// Parse checks a call's arguments. A relative path starts at dir. Its error is
// written for the model.
func Parse(tool, input, dir string) (*Call, error) {
	if tool != Bash && tool != Editor {
		return nil, fmt.Errorf("there is no tool %.100q; use %s or %s", tool, Bash, Editor)
	}
	c := &Call{Tool: tool}
	if err := json.Unmarshal([]byte(input), c); err != nil {
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) && wrong.Field != "" {
			return nil, fmt.Errorf("the argument %q cannot be a JSON %.100s", wrong.Field, wrong.Value)
		}
		return nil, fmt.Errorf("the arguments must be one JSON object, and were: %.200s", input)
	}
	if tool == Bash {
		return c, c.checkBash()
	}
	return c, c.checkEditor(dir)
}

func (c *Call) checkBash() error {
	switch {
	case c.Command == "" && !c.Restart:
		return errors.New(`give a "command", or "restart": true`)
	case len(c.Command) > maxCommand:
		return fmt.Errorf("the command is over %d KiB; write it to a file with %s, and run that", maxCommand>>10, Editor)
	case strings.Contains(c.Command, "\x00"):
		return errors.New("a command cannot hold a NUL character; make one with printf")
	}
	return nil
}

func (c *Call) checkEditor(dir string) error {
	if c.Path == "" || len(c.Path) > 4096 || strings.Contains(c.Path, "\x00") {
		return errors.New(`give a "path", such as /workspace/main.py`)
	}
	// Tool rules judge the very path that is then used.
	if !path.IsAbs(c.Path) {
		c.Path = path.Join(dir, c.Path)
	}
	c.Path = path.Clean(c.Path)
	if c.InsertText == nil {
		c.InsertText = c.NewStr // its name in earlier versions of the tool
	}
	switch c.Command {
	case "view":
		if n := len(c.ViewRange); n != 0 && n != 2 {
			return errors.New(`"view_range" must be two line numbers, such as [1, 20]`)
		}
	case "create":
		if c.FileText == nil {
			return errors.New(`create needs "file_text"`)
		}
	case "str_replace":
		if c.OldStr == "" {
			return errors.New(`str_replace needs an "old_str" that is not empty`)
		}
	case "insert":
		if c.InsertLine == nil || c.InsertText == nil {
			return errors.New(`insert needs "insert_line" and "insert_text"`)
		}
	default:
		return fmt.Errorf("the command %.100q is not known; use view, create, str_replace or insert", c.Command)
	}
	return nil
}

// Subject is what tool rules match: the command, or the path.
func (c *Call) Subject() string {
	if c.Tool == Bash {
		return c.Command
	}
	return c.Path
}

// clean makes text fit for the journal and for every provider.
func clean(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}

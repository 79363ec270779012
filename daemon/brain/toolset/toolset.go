// Package toolset checks the tools that a task adds to the shell and the editor, and reads their file.
package toolset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/outbound"
	v1 "glovebox/proto/glovebox/v1"
)

// SubmitAnswer is the tool of a task that has a schema for its answer.
const SubmitAnswer = "submit_answer"

const (
	// maxTools leaves room for ours within OpenAI's 128.
	maxTools     = 125
	maxToolBytes = 512 << 10
	maxServers   = 16
	// Separator joins a server's name to that of its tool.
	Separator = "__"
)

var (
	toolName   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	serverName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,23}$`)
)

// Check returns the first fault of a task's tools, servers and schema.
func Check(task *v1.Task) error {
	if len(task.GetMcpServers()) > maxServers {
		return fmt.Errorf("a task has at most %d MCP servers", maxServers)
	}
	for i, server := range task.GetMcpServers() {
		if err := checkServer(server); err != nil {
			return err
		} else if slices.ContainsFunc(task.McpServers[:i], func(other *v1.McpServer) bool { return strings.EqualFold(other.Name, server.Name) }) {
			return fmt.Errorf("two MCP servers are named %s: rename one", server.Name)
		}
	}
	if slices.ContainsFunc(task.GetTools(), func(tool *v1.Tool) bool { return tool.GetMcpServer()+tool.GetMcpName() != "" }) {
		return errors.New("mcp_server and mcp_name are for Glovebox to set: name the server in mcp_servers")
	}
	if schema := task.GetAnswerSchema(); schema != "" {
		if _, err := ParseAnswerSchema(schema); err != nil {
			return err
		}
	}
	return CheckTools(task.GetTools())
}

// CheckTools takes all that a model is to get.
func CheckTools(all []*v1.Tool) error {
	if len(all) > maxTools || proto.Size(&v1.McpTools{Tools: all}) > maxToolBytes {
		return fmt.Errorf(`a task has at most %d tools, in %d KiB: leave some out, as with an MCP server's "tools"`, maxTools, maxToolBytes>>10)
	}
	// Tool rules do not tell cases apart.
	taken := map[string]bool{tools.Bash: true, tools.Editor: true, SubmitAnswer: true}
	for _, tool := range all {
		if err := checkTool(tool); err != nil {
			return err
		} else if taken[strings.ToLower(tool.Name)] {
			return fmt.Errorf("there is another tool named %s: rename this one", tool.Name)
		}
		taken[strings.ToLower(tool.Name)] = true
	}
	return nil
}

func checkTool(tool *v1.Tool) error {
	switch {
	case !toolName.MatchString(tool.GetName()):
		return fmt.Errorf(`the tool %.100q needs a name of 1 to 64 letters, digits, "_" and "-"`, tool.GetName())
	case !isObjectSchema(schemaOf(tool)):
		return fmt.Errorf(`the input_schema of %s must be a JSON Schema with "type": "object"`, tool.Name)
	case tool.Timeout.AsDuration() < 0:
		return fmt.Errorf("the timeout of %s cannot be negative", tool.Name)
	}
	return nil
}

// Definitions describes a task's own tools to its model.
func Definitions(added []*v1.Tool, answerSchema string) (all []tools.Definition) {
	for _, tool := range added {
		all = append(all, tools.Definition{Name: tool.GetName(), Description: tool.GetDescription(), Schema: json.RawMessage(schemaOf(tool))})
	}
	if answerSchema != "" {
		all = append(all, tools.Definition{Name: SubmitAnswer, Schema: json.RawMessage(answerSchema),
			Description: "Give your final answer, which a program reads. The task ends with this call, and in no other way."})
	}
	return all
}

func schemaOf(tool *v1.Tool) string {
	return cmp.Or(tool.GetInputSchema(), `{"type":"object","properties":{}}`)
}

func isObjectSchema(text string) bool {
	var schema map[string]json.RawMessage
	return json.Unmarshal([]byte(text), &schema) == nil && string(schema["type"]) == `"object"`
}

func checkServer(s *v1.McpServer) error {
	if !serverName.MatchString(s.GetName()) {
		return fmt.Errorf(`the MCP server %.100q needs a name of up to 24 letters, digits and "-", which starts with a letter`, s.GetName())
	}
	var err error
	switch remote := s.Url != ""; {
	case remote == (len(s.Command) > 0):
		err = errors.New("give either a url or a command")
	case !remote && s.Secret+s.Header != "":
		err = errors.New("a command runs in the guest, which gets no secret: give the secret to a rule of the policy, and the gateway sends it")
	case remote && len(s.Env) > 0:
		err = errors.New("env is for a command")
	case s.Header != "" && (s.Secret == "" || !httpguts.ValidHeaderFieldName(s.Header)):
		err = errors.New("header is the name of the one that carries the secret, such as X-Api-Key")
	case slices.ContainsFunc(s.Env, func(pair string) bool { return strings.Index(pair, "=") < 1 }):
		err = errors.New("each of env must be NAME=VALUE")
	case s.Timeout.AsDuration() < 0:
		err = errors.New("the timeout cannot be negative")
	case remote:
		_, err = outbound.ParseURL(s.Url)
	}
	if err != nil {
		return fmt.Errorf("the MCP server %s: %w", s.Name, err)
	}
	return nil
}

// Arguments returns a call's input as one line with its keys in order, which is what tool
// rules match and an MCP server gets. Its error is written for the model.
func Arguments(input string) (string, error) {
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(cmp.Or(strings.TrimSpace(input), "{}")))
	decoder.UseNumber()
	if decoder.Decode(&object) != nil || object == nil || input != "" && !json.Valid([]byte(input)) {
		return "", fmt.Errorf("the arguments must be one JSON object, and were: %.200s", input)
	}
	return JSON(object), nil
}

// JSON encodes what was decoded from JSON, with no more escapes than it needs.
func JSON(value any) string {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // what was decoded always encodes
	return strings.TrimSuffix(line.String(), "\n")
}

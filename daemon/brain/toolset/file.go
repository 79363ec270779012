package toolset

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/units"
	"glovebox/internal/yamlfile"
	v1 "glovebox/proto/glovebox/v1"
)

var (
	toolsFormat  = yamlfile.Format{Noun: "tools file", Version: 1, MaxBytes: 2 << 20, MaxDepth: 64}
	schemaFormat = yamlfile.Format{Noun: "schema", MaxBytes: 1 << 20, MaxDepth: 64}
)

type reader struct{ *yamlfile.File }

// Parse adds a tools file to a task. Errors start with name, and mostly the line.
func Parse(name string, doc []byte, task *v1.Task) error {
	file, err := toolsFormat.Parse(name, doc)
	if err != nil {
		return err
	}
	r := reader{file}
	top := r.Fields(r.Root, "a tools file", "version", "tools", "mcp_servers")
	r.RequireVersion()
	for _, n := range r.list(top["tools"], "tools") {
		task.Tools = append(task.Tools, r.tool(n))
	}
	for _, n := range r.list(top["mcp_servers"], "mcp_servers") {
		task.McpServers = append(task.McpServers, r.server(n))
	}
	if err := Check(task); err != nil {
		r.Fail(r.Root, "%v", err)
	}
	return r.Err()
}

// ParseSchemaFile returns the schema of an answer, as JSON.
func ParseSchemaFile(name string, doc []byte) (string, error) {
	file, err := schemaFormat.Parse(name, doc)
	if err != nil {
		return "", err
	}
	schema := reader{file}.json(file.Root)
	if _, err := ParseAnswerSchema(schema); err != nil {
		file.Fail(file.Root, "%v", err)
	}
	return schema, file.Err()
}

func (r reader) tool(n *yaml.Node) *v1.Tool {
	f := r.Fields(n, "a tool", "name", "description", "input_schema", "timeout")
	tool := &v1.Tool{Name: r.text(f["name"], "name"), Description: r.text(f["description"], "description"), Timeout: r.duration(f["timeout"])}
	if !yamlfile.IsNull(f["input_schema"]) {
		tool.InputSchema = r.json(f["input_schema"])
	}
	if err := checkTool(tool); err != nil {
		r.Fail(n, "%v", err)
	}
	return tool
}

func (r reader) server(n *yaml.Node) *v1.McpServer {
	f := r.Fields(n, "an MCP server", "name", "url", "secret", "header", "command", "env", "tools", "timeout")
	server := &v1.McpServer{
		Name: r.text(f["name"], "name"), Url: r.text(f["url"], "url"), Secret: r.text(f["secret"], "secret"), Header: r.text(f["header"], "header"),
		Command: r.texts(f["command"], "command"), Tools: r.texts(f["tools"], "tools"), Timeout: r.duration(f["timeout"]),
	}
	if env := f["env"]; !yamlfile.IsNull(env) && env.Kind != yaml.MappingNode {
		r.Fail(env, `env must be a mapping: write {"NAME": "value"}`)
	} else if env != nil {
		for pair := range slices.Chunk(env.Content, 2) {
			server.Env = append(server.Env, r.text(pair[0], "a name in env")+"="+r.text(pair[1], "a value in env"))
		}
	}
	if err := checkServer(server); err != nil {
		r.Fail(n, "%v", err)
	}
	return server
}

func (r reader) text(n *yaml.Node, what string) string {
	if yamlfile.IsNull(n) {
		return ""
	}
	return r.Scalar(n, what)
}

func (r reader) list(n *yaml.Node, what string) []*yaml.Node {
	if yamlfile.IsNull(n) {
		return nil
	} else if n.Kind != yaml.SequenceNode {
		r.Fail(n, "%s must be a list: write it in [ ]", what)
		return nil
	}
	return n.Content
}

func (r reader) texts(n *yaml.Node, what string) (all []string) {
	for _, item := range r.list(n, what) {
		all = append(all, r.Scalar(item, "each of "+what))
	}
	return all
}

func (r reader) duration(n *yaml.Node) *durationpb.Duration {
	if yamlfile.IsNull(n) {
		return nil
	}
	var d units.Duration
	if err := d.UnmarshalText([]byte(r.Scalar(n, "timeout"))); err != nil {
		r.Fail(n, "timeout: %v", err)
	}
	return durationpb.New(time.Duration(d))
}

// json keeps the order of keys, in which a model then writes its arguments.
func (r reader) json(n *yaml.Node) string {
	var parts []string
	switch {
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			parts = append(parts, r.json(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case n.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			parts = append(parts, JSON(r.Scalar(pair[0], "a key"))+":"+r.json(pair[1]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case yamlfile.IsNull(n):
		return "null"
	case n.Tag == "!!bool" || n.Tag == "!!int" || n.Tag == "!!float":
		if value := strings.ToLower(n.Value); json.Valid([]byte(value)) {
			return value
		}
		r.Fail(n, "%.64s is not a number as JSON has them: write it plainly, or in quotes", n.Value)
	}
	return JSON(n.Value)
}

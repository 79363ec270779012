package toolset

import (
	"fmt"
	"strings"
	"testing"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

const sample = `{"version": 1,
	"tools": [{"name": "find", "description": "\ud83d\udd0d \\ud83d", "input_schema": {"type": "object", "properties": {"z": {"minimum": 1.5}, "a": {"const": "1", "default": null}}}}],
	"mcp_servers": [{"name": "git", "command": ["serve", "--port", 80], "env": {"A": "b=c"}, "timeout": "90s"}]}`

func TestFileKeepsASchemaAsItIsWritten(t *testing.T) {
	var task v1.Task
	must.Do(t, Parse("tools.json", []byte(sample), &task))
	tool, server := task.Tools[0], task.McpServers[0]
	if tool.InputSchema != `{"type":"object","properties":{"z":{"minimum":1.5},"a":{"const":"1","default":null}}}` || tool.Description != `🔍 \ud83d` ||
		fmt.Sprint(server.Command, server.Env, server.Timeout.AsDuration()) != "[serve --port 80] [A=b=c] 1m30s" {
		t.Errorf("got %v", &task)
	}
}

func TestFileErrorsNameTheCause(t *testing.T) {
	for doc, want := range map[string]string{
		"tools: [{name: a b}]":                                        `t:2: the tool "a b" needs a name`,
		"tools: [{name: Bash}]":                                       "another tool named Bash",
		"tools: [{name: a}, {name: A}]":                               "another tool named A",
		"tools: [{name: a, input_schema: {type: string}}]":            `"type": "object"`,
		"tools: [{name: a, inputSchema: {}}]":                         `did you mean "input_schema"`,
		"tools: [~]":                                                  "needs a name",
		"mcp_servers: [{name: a}]":                                    "either a url or a command",
		"mcp_servers: [{name: a, command: npx -y x}]":                 "command must be a list",
		"mcp_servers: [{name: a, command: [x], secret: s}]":           "gets no secret",
		"mcp_servers: [{name: a, url: 'https://u:p@example.com'}]":    "cannot hold a user",
		"mcp_servers: [{name: a, url: 'file:///etc/passwd'}]":         "must be like https://",
		"mcp_servers: [{name: a, url: 'https://example.com:70000/'}]": "must be like https://",
	} {
		if err := Parse("t", []byte("version: 1\n"+doc), &v1.Task{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", doc, err, want)
		}
	}
}

var costlySchemas = func() []string {
	doubling := `"$defs": {"d0": {}`
	for i := range 30 {
		doubling += fmt.Sprintf(`, "d%d": {"allOf": [{"$ref": "#/$defs/d%d"}, {"$ref": "#/$defs/d%[2]d"}]}`, i+1, i)
	}
	return []string{
		`"$ref": "#"`, `"$REF": "#"`, `"$ref": "https://example.com/schema"`, `"$dynamicAnchor": "a", "$dynamicRef": "#a"`,
		`"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}`,
		`"$ref": "#/$defs/a", "$defs": {"a": {}}, "$defs": {"a": {"not": {"$ref": "#/$defs/a"}}}`,
		`"allOf": [{"$id": "x", "$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}], "$defs": {"a": {}}`,
		`"$ref": "#/$defs/d30", ` + doubling + "}", `"pattern": "` + strings.Repeat("a{999}", 5) + `"`, `"$schema": "https://example.com/draft"`,
	}
}()

func TestSchemaThatCouldHoldTheHostIsRefused(t *testing.T) {
	for _, keys := range costlySchemas {
		if _, err := ParseAnswerSchema(`{"type": "object", ` + keys + "}"); err == nil {
			t.Errorf("%s was taken", keys)
		}
	}
	if _, err := ParseAnswerSchema(`{"type": "object", "properties": {"n": {"maximum": "2"}}}`); err == nil || !strings.Contains(err.Error(), `"maximum" cannot be a JSON string`) {
		t.Errorf("a number as text: %v", err)
	}
	// As Pydantic writes one.
	schema := must.Get(ParseAnswerSchema(`{"type": "object", "properties": {"$ref": {"type": "string"}, "pattern": {"items": {"$ref": "#/$defs/Item"}}},
		"$defs": {"Item": {"type": "string", "pattern": "^[a-z]+$"}}}`))(t)
	if schema.Check(`{"pattern": ["a"]}`) != nil || schema.Check(`{"pattern": ["A"]}`) == nil {
		t.Error("the schema is not applied")
	}
}

func FuzzAnswerSchema(f *testing.F) {
	for _, keys := range costlySchemas {
		f.Add(`{"type": "object", `+keys+"}", `{"a": [1]}`)
	}
	f.Add(`{"type": "object", "properties": {"a": {"items": {"$ref": "#/$defs/a"}}}, "$defs": {"a": {"enum": [1]}}}`, `{"a": [1]}`)
	f.Fuzz(func(t *testing.T, text, answer string) {
		if schema, err := ParseAnswerSchema(text); err == nil && schema.Check(answer) == nil && !strings.Contains(answer, "{") {
			t.Errorf("%q passed as an object", answer)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, doc []byte) {
		var task v1.Task
		if Parse("t", doc, &task) == nil {
			must.Do(t, Check(&task))
		}
	})
}

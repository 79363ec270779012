package replay

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

const sample = `version: 1
turns:
  - say: Looking.
    bash: true
  - calls:
      - edit: {command: view, path: a.py, view_range: [1, -1]}
      - edit:
          command: insert
          path: a.py
          insert_line: 0
          insert_text: |
            a < b
      - {tool: bash, input: '{"restart": true}'}
  - say: Done.
`

func TestParse(t *testing.T) {
	want := []Turn{
		{"Looking.", []Call{{bashTool, `{"command":"true"}`}}},
		{"", []Call{
			{editorTool, `{"command":"view","path":"a.py","view_range":[1,-1]}`},
			{editorTool, `{"command":"insert","insert_line":0,"insert_text":"a < b\n","path":"a.py"}`},
			{bashTool, `{"restart": true}`},
		}},
		{"Done.", nil},
	}
	saved := "\uFEFF" + strings.ReplaceAll(strings.TrimSpace(sample), "\n", "\r\n")
	for _, doc := range []string{sample, saved} {
		got, err := Parse("r.yaml", []byte(doc))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("error %v, difference %s", err, diff)
		}
	}
}

func TestParseErrors(t *testing.T) {
	const head = "version: 1\nturns:\n"
	for doc, want := range map[string]string{
		"":                                   "r.yaml:1: the version is missing",
		"turns: []":                          "r.yaml:1: the version is missing",
		"version: 2\nturns: []":              `r.yaml:1: version "2"`,
		"version: 1":                         `r.yaml:1: "turns" must be a list`,
		head + "- bsh: ls":                   `r.yaml:3: unknown key "bsh" in a turn`,
		head + "- bash: a\n  bash: b":        "r.yaml:4: bash appears twice",
		head + "- bash: [ -f x ]":            "r.yaml:3: bash must be a single value",
		head + "- bash: a: b":                "r.yaml:3: not valid YAML or JSON (mapping values",
		head + "- bash:":                     "r.yaml:3: bash needs a command",
		head + "- {bash: a, edit: {}}":       "r.yaml:3: a call is one of",
		head + "- edit: {command: rm}":       "r.yaml:3: edit needs a path",
		head + "- edit: {view_range: 3}":     "r.yaml:3: view_range must be",
		head + "- say: &a x\n- say: *a":      "r.yaml:4: YAML aliases",
		head + "- say: x\n---\nversion: 1\n": "r.yaml:4: a second document",
		strings.Repeat("#", MaxSize+1):       "larger than 3 MiB",
	} {
		if _, err := Parse("r.yaml", []byte(doc)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", doc, err, want)
		}
	}
}

func started(call Call, checkpoint *v1.Checkpoint) *v1.Event {
	return &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{
		Step:       &v1.AgentEvent_ToolStarted{ToolStarted: &v1.ToolCall{Tool: call.Tool, Input: call.Input}},
		Checkpoint: checkpoint,
	}}}
}

func roundTrip(t *testing.T, events []*v1.Event, want []Turn) {
	t.Helper()
	var out bytes.Buffer
	exporter := NewExporter(&out)
	for _, event := range events {
		must.Do(t, exporter.Add(event))
	}
	must.Do(t, exporter.Close())
	doc := out.Bytes()
	got, err := Parse("export", doc)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Fatalf("error %v, difference %s in\n%s", err, diff, doc)
	}
}

func TestExport(t *testing.T) {
	say := func(text string) *v1.Event {
		return &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_ModelTurn{ModelTurn: &v1.ModelTurn{Text: text}}}}}
	}
	process := func(id string, argv ...string) *v1.Event {
		return &v1.Event{Kind: &v1.Event_ProcessStarted{ProcessStarted: &v1.ProcessStarted{ProcessId: id, Argv: argv}}}
	}
	broken, view := Call{bashTool, `{"comm`}, Call{editorTool, `{"command":"view","path":"a","view_range":[1,2]}`}
	roundTrip(t, nil, []Turn{})
	roundTrip(t, []*v1.Event{
		say("First answer."), say("Again."),
		started(Call{bashTool, `{"command":"refused"}`}, nil),
		started(broken, &v1.Checkpoint{ProcessId: "tool"}), process("tool", "sh"),
		started(view, &v1.Checkpoint{}),
		process("p", "echo", "it's", ""), say("Done."),
	}, []Turn{
		{"First answer.\n\nAgain.", []Call{broken}},
		{"", []Call{view}},
		{"", []Call{{bashTool, `{"command":"echo 'it'\\''s' ''"}`}}},
		{"Done.", nil},
	})
}

func TestExportKeepsAnyText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"\n", " ", "\t", "\r", "a", ": ", "#", "'", `"`, "\x1b", "\u2028", "é", "---", "null", "\x00", "<<"}
	for range 1000 {
		var text string
		for range 1 + random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		bash := Call{bashTool, encode(map[string]any{"command": text})}
		edit := Call{editorTool, encode(map[string]any{"command": "create", "path": "a", "file_text": text})}
		roundTrip(t, []*v1.Event{started(bash, &v1.Checkpoint{}), started(edit, &v1.Checkpoint{})}, []Turn{{"", []Call{bash}}, {"", []Call{edit}}})
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, doc []byte) {
		if _, err := Parse("r.yaml", doc); err != nil && !strings.HasPrefix(err.Error(), "r.yaml:") {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}

package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	v1 "glovebox/proto/glovebox/v1"
)

// argvLimit is where the journal cuts a process's arguments.
const argvLimit = 4 << 10

// Kinds are the kinds of event that an Exporter uses.
var Kinds = []string{"agent", "process_started"}

// ServerProcess begins the id of an MCP server in the guest, which a replay leaves for its task to start.
const ServerProcess = "mcp-server-"

// Exporter writes a session's journal, an event at a time, as a replay that plays
// in one run. It holds every tool call that started, setup commands among them,
// and every process that was started through the API. Calls that were refused stay out.
type Exporter struct {
	out   io.Writer
	begun bool
	// said waits for the next call, and toolProcesses for their ProcessStarted.
	said          []string
	toolProcesses map[string]bool
}

// NewExporter returns an Exporter, whose replay is whole after Close.
func NewExporter(out io.Writer) *Exporter {
	return &Exporter{out: out, toolProcesses: map[string]bool{}}
}

// Add takes the journal's next event.
func (x *Exporter) Add(e *v1.Event) error {
	switch step, process := e.GetAgent(), e.GetProcessStarted(); {
	case step.GetModelTurn().GetText() != "":
		x.said = append(x.said, step.GetModelTurn().GetText())
	case step.GetToolStarted() != nil && step.GetCheckpoint() != nil:
		x.toolProcesses[step.GetCheckpoint().GetProcessId()] = true
		return x.writeTurn(callNodes(Call{step.GetToolStarted().GetTool(), step.GetToolStarted().GetInput()})...)
	case len(process.GetArgv()) == 0, strings.HasPrefix(process.GetProcessId(), ServerProcess):
	case x.toolProcesses[process.GetProcessId()]:
		delete(x.toolProcesses, process.GetProcessId())
	case len(strings.Join(process.GetArgv(), " ")) >= argvLimit:
		x.said = append(x.said, fmt.Sprintf("(Process %s is left out: the journal holds only the start of its command.)", process.GetProcessId()))
	default:
		return x.writeTurn(scalar("bash"), scalar(commandLine(process.GetArgv())))
	}
	return nil
}

// Close writes the model's last words.
func (x *Exporter) Close() error {
	if len(x.said) > 0 {
		return x.writeTurn()
	} else if !x.begun {
		return x.write()
	}
	return nil
}

func (x *Exporter) writeTurn(call ...*yaml.Node) error {
	if len(x.said) > 0 {
		call = append([]*yaml.Node{scalar("say"), scalar(strings.Join(x.said, "\n\n"))}, call...)
	}
	x.said = nil
	return x.write(mapping(call...))
}

// write encodes a whole replay, and leaves out its first two lines if they have been written.
func (x *Exporter) write(turns ...*yaml.Node) error {
	var doc bytes.Buffer
	encoder := yaml.NewEncoder(&doc)
	encoder.SetIndent(2)
	err := encoder.Encode(mapping(
		scalar("version"), &yaml.Node{Kind: yaml.ScalarNode, Value: version},
		scalar("turns"), &yaml.Node{Kind: yaml.SequenceNode, Content: turns}))
	if err != nil {
		return fmt.Errorf("write the replay: %w", err)
	}
	text := doc.Bytes()
	if x.begun {
		_, text, _ = bytes.Cut(text, []byte("\nturns:\n"))
	}
	x.begun = true
	_, err = x.out.Write(text)
	return err
}

// callNodes gives the short form where it reads back as the same call, and
// otherwise the arguments as they were.
func callNodes(call Call) []*yaml.Node {
	raw := []*yaml.Node{scalar("tool"), scalar(call.Tool), scalar("input"), scalar(call.Input)}
	var args, again map[string]any
	if json.Unmarshal([]byte(call.Input), &args) != nil {
		return raw
	}
	command, _ := args["command"].(string)
	short := []*yaml.Node{scalar("bash"), scalar(command)}
	if call.Tool == editorTool {
		short = []*yaml.Node{scalar("edit"), editNode(args)}
	}
	turn, err := parseTurn(mapping(short...))
	if err != nil || turn.Calls[0].Tool != call.Tool ||
		json.Unmarshal([]byte(turn.Calls[0].Input), &again) != nil || !reflect.DeepEqual(args, again) {
		return raw
	}
	return short
}

func editNode(args map[string]any) *yaml.Node {
	number := func(v any) *yaml.Node {
		f, _ := v.(float64)
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.Itoa(int(f))}
	}
	n := mapping()
	for _, key := range editKeys {
		switch value := args[key].(type) {
		case string:
			n.Content = append(n.Content, scalar(key), scalar(value))
		case float64:
			n.Content = append(n.Content, scalar(key), number(value))
		case []any:
			list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
			for _, item := range value {
				list.Content = append(list.Content, number(item))
			}
			n.Content = append(n.Content, scalar(key), list)
		}
	}
	return n
}

func mapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: content}
}

// scalar quotes what a block would not give back exactly, and what a terminal
// would act on.
func scalar(s string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToValidUTF8(s, "\uFFFD")}
	odd := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) }
	if strings.ContainsFunc(s, odd) || strings.TrimLeftFunc(s, unicode.IsSpace) != s {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

func commandLine(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = arg
		if !plainWord.MatchString(arg) {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

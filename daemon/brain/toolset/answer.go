package toolset

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"glovebox/internal/text"
)

// A tenant writes both the schema and, through a replay, the answer. The time that
// checking takes is at most about the product of these two.
const (
	maxAnswer      = 128 << 10
	maxSchemaParts = 4000
	maxSchema      = 128 << 10
	// maxPattern bounds what compiling one can take, before its parts are counted.
	maxPattern = 512
)

var (
	errTooComplex = fmt.Errorf("it refers to itself, or has over %d parts once its $refs and patterns are written out", maxSchemaParts)
	localRef      = regexp.MustCompile(`^#/(\$defs|definitions)/([^/~%]+)$`)
)

// AnswerSchema checks answers.
type AnswerSchema struct{ resolved *jsonschema.Resolved }

// ParseAnswerSchema loads nothing that the schema refers to.
func ParseAnswerSchema(schema string) (AnswerSchema, error) {
	resolved, err := resolve(schema)
	if err != nil {
		return AnswerSchema{}, fmt.Errorf("the answer's schema cannot be used: %s", text.Clip(err.Error(), 500))
	}
	return AnswerSchema{resolved}, nil
}

func resolve(text string) (*jsonschema.Resolved, error) {
	var root map[string]any
	if len(text) > maxSchema {
		return nil, fmt.Errorf("it is over %d KiB", maxSchema>>10)
	} else if err := json.Unmarshal([]byte(text), &root); err != nil {
		return nil, fmt.Errorf("it is not a JSON object: %w", err)
	} else if root["type"] != "object" {
		return nil, errors.New(`it needs "type": "object", so put a list or a value under a key`)
	}
	// The library follows a circle of references until the process dies. So the schema is
	// weighed, and again as the library has read it, with repeated keys merged in any case.
	if err := (&weigher{root: root}).add(root, true); err != nil {
		return nil, err
	}
	var schema jsonschema.Schema
	err := json.Unmarshal([]byte(JSON(root)), &schema)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%q cannot be a JSON %s", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value)
	} else if err != nil {
		return nil, err
	}
	var read map[string]any
	if err := json.Unmarshal([]byte(JSON(&schema)), &read); err != nil {
		return nil, err
	} else if err := (&weigher{root: read}).add(read, true); err != nil {
		return nil, err
	}
	resolved, err := schema.Resolve(nil)
	if err == nil {
		// Only this tells of a draft that the library lacks.
		_, err = (&jsonschema.Schema{Schema: schema.Schema}).Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true})
	}
	return resolved, err
}

// weigher counts a schema's parts. It takes every object for a schema, which errs on the high side.
type weigher struct {
	root  map[string]any
	parts int
}

func (w *weigher) add(value any, isRoot bool) error {
	if w.parts++; w.parts > maxSchemaParts {
		return errTooComplex
	}
	list, _ := value.([]any)
	for _, item := range list {
		if err := w.add(item, false); err != nil {
			return err
		}
	}
	object, _ := value.(map[string]any)
	for key, field := range object {
		if err := w.addKeyword(key, field, isRoot); err != nil {
			return err
		} else if err := w.add(field, false); err != nil {
			return err
		}
	}
	return nil
}

func (w *weigher) addKeyword(key string, value any, isRoot bool) error {
	text, isText := value.(string)
	switch {
	case key == "$ref" && isText:
		name := localRef.FindStringSubmatch(text)
		if name == nil {
			return fmt.Errorf(`a $ref must be like "#/$defs/NAME", and not %.100q`, text)
		}
		definitions, _ := w.root[name[1]].(map[string]any)
		if definitions[name[2]] == nil {
			return fmt.Errorf("there is no %.100s", text)
		}
		return w.add(definitions[name[2]], false)
	case isText && (key == "$dynamicRef" || key == "$id" && !isRoot):
		return errors.New("$dynamicRef, and $id below the top, are not supported")
	case key == "pattern" && isText:
		return w.addPattern(text)
	case key == "patternProperties":
		patterns, _ := value.(map[string]any)
		for pattern := range patterns {
			if err := w.addPattern(pattern); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *weigher) addPattern(pattern string) error {
	if len(pattern) > maxPattern {
		return fmt.Errorf("a pattern has at most %d bytes", maxPattern)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err == nil {
		w.parts += len(program.Inst)
	}
	return err
}

// Check returns how an answer, as Arguments gives it, fails to fit. That is written for the model.
func (s AnswerSchema) Check(answer string) error {
	if len(answer) > maxAnswer {
		return fmt.Errorf("it is over %d KiB", maxAnswer>>10)
	}
	var value any
	if err := json.Unmarshal([]byte(answer), &value); err != nil {
		return err
	}
	return s.resolved.Validate(value)
}

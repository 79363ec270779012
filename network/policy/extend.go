package policy

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

// Extend returns doc as UTF-8, with a rule for each HOST[:PORT] in allow and
// with the ranges in allowPrivate. The result is valid.
func Extend(name string, doc []byte, allow, allowPrivate []string) ([]byte, error) {
	return extend(name, doc, name+" with --allow", func(add func(string, *yaml.Node)) error {
		for _, s := range allow {
			if err := new(rule).setHost(strings.TrimSpace(s), true); err != nil {
				return fmt.Errorf("--allow: %w", err)
			}
			add("allow", &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s})
		}
		for _, s := range allowPrivate {
			if _, err := parseRange(strings.TrimSpace(s)); err != nil {
				return fmt.Errorf("--allow-private: %w", err)
			}
			add("private_ranges", &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s})
		}
		return nil
	})
}

// Entry is a result of Suggest, with a comment of one line.
type Entry struct{ Rule, Comment string }

// AddSuggested is Extend for entries of network.allow.
func AddSuggested(name string, doc []byte, entries []Entry) ([]byte, error) {
	return extend(name, doc, name+" with the suggested rules", func(add func(string, *yaml.Node)) error {
		for _, e := range entries {
			var parsed yaml.Node
			if err := yaml.Unmarshal([]byte(e.Rule), &parsed); err != nil || len(parsed.Content) != 1 {
				return fmt.Errorf("%q is not a rule", clip(e.Rule))
			}
			parsed.Content[0].LineComment = e.Comment
			add("allow", parsed.Content[0])
		}
		return nil
	})
}

// extend has change add items to the lists under `network`.
func extend(name string, doc []byte, newName string, change func(add func(key string, item *yaml.Node)) error) ([]byte, error) {
	if _, err := Parse(name, doc); err != nil {
		return nil, err
	}
	file, err := format.Parse(name, doc)
	if err != nil {
		return nil, err
	}
	root := file.Root
	if v := child(root, "version", yaml.ScalarNode); v.Value == "" {
		v.Value = "1"
	}
	err = change(func(key string, item *yaml.Node) {
		network := child(root, "network", yaml.MappingNode)
		list := child(network, key, yaml.SequenceNode)
		if list.Content = append(list.Content, item); item.LineComment != "" {
			// A comment needs its item on a line of its own.
			root.Style, network.Style, list.Style = 0, 0, 0
		}
	})
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(root), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write the policy: %w", err)
	}
	if _, err := Parse(newName, out.Bytes()); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// child returns the value of key as a node of that kind, adding it if absent. A
// single value becomes a list of one.
func child(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	v := yamlfile.Lookup(mapping, key)
	switch {
	case v == nil:
		v = &yaml.Node{Kind: kind}
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, v)
	case yamlfile.IsNull(v):
		*v = yaml.Node{Kind: kind}
	case v.Kind != kind:
		*v = yaml.Node{Kind: kind, Content: []*yaml.Node{new(*v)}}
	}
	return v
}

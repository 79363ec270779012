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
	add := func(key, value string) {
		list := child(child(root, "network", yaml.MappingNode), key, yaml.SequenceNode)
		list.Content = append(list.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value})
	}
	for _, s := range allow {
		if err := new(rule).setHost(strings.TrimSpace(s), true); err != nil {
			return nil, fmt.Errorf("--allow: %w", err)
		}
		add("allow", s)
	}
	for _, s := range allowPrivate {
		if _, err := parseRange(strings.TrimSpace(s)); err != nil {
			return nil, fmt.Errorf("--allow-private: %w", err)
		}
		add("private_ranges", s)
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(root), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write the policy: %w", err)
	}
	if _, err := Parse(name+" with --allow", out.Bytes()); err != nil {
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

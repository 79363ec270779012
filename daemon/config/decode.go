package config

import (
	"cmp"
	"encoding"
	"fmt"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

var format = yamlfile.Format{Noun: "config file", Version: 1, MaxBytes: 256 << 10}

func parse(name string, data []byte) (Config, error) {
	file, err := format.Parse(name, data)
	if err != nil {
		return Config{}, err
	}
	c := Default()
	decodeSection(file, "", file.Root, reflect.ValueOf(&c).Elem())
	if len(file.Root.Content) > 0 {
		file.RequireVersion()
	}
	if c.CgroupParent != "" && !filepath.IsLocal(c.CgroupParent) {
		file.Fail(yamlfile.Lookup(file.Root, "cgroup_parent"), "cgroup_parent: give a path below the cgroup root, such as glovebox")
	}
	for section, l := range c.sections() {
		if (l.TLSCert == "") != (l.TLSKey == "") {
			file.Fail(yamlfile.Lookup(file.Root, section), "%s: TLS needs both tls_cert and tls_key", section)
		}
	}
	for model, price := range c.Prices {
		if at := yamlfile.Lookup(yamlfile.Lookup(file.Root, "prices"), model); !strings.Contains(model, ":") {
			file.Fail(at, "prices: %.100q is not a model: write it as for --model, such as anthropic:NAME", model)
		} else if price.Input == nil || price.Output == nil {
			file.Fail(at, "prices: %.100s needs both input and output, in US dollars for a million tokens", model)
		}
	}
	return c, file.Err()
}

// decodeSection fills a struct. A key with no value keeps its default.
func decodeSection(file *yamlfile.File, path string, n *yaml.Node, section reflect.Value) {
	var names []string
	for field := range section.Type().Fields() {
		names = append(names, keyOf(field))
	}
	values := file.Fields(n, cmp.Or(path, "the config file"), names...)
	for i, name := range names {
		key, n, field := strings.TrimPrefix(path+"."+name, "."), values[name], section.Field(i)
		switch {
		case yamlfile.IsNull(n), key == "version": // Parse has checked it
		case field.Kind() == reflect.Struct:
			decodeSection(file, key, n, field)
		case field.Kind() == reflect.Map:
			decodeMap(file, key, n, field)
		default:
			if err := decodeValue(n, file.Scalar(n, key), field); err != nil {
				file.Fail(n, "%s: %v", key, err)
			}
		}
	}
}

// decodeMap fills a map of structs, whose keys are the user's own.
func decodeMap(file *yamlfile.File, path string, n *yaml.Node, field reflect.Value) {
	var names []string
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		names = append(names, n.Content[i].Value)
	}
	field.Set(reflect.MakeMap(field.Type()))
	for name, value := range file.Fields(n, path, names...) {
		section := reflect.New(field.Type().Elem()).Elem()
		decodeSection(file, path+"."+name, value, section)
		field.SetMapIndex(reflect.ValueOf(name), section)
	}
}

func decodeValue(n *yaml.Node, value string, field reflect.Value) error {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	if custom, ok := field.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return custom.UnmarshalText([]byte(value))
	}
	switch field.Kind() {
	case reflect.String:
		field.SetString(value)
	case reflect.Bool:
		if n.Decode(field.Addr().Interface()) != nil {
			return fmt.Errorf("%.64q is neither true nor false", value)
		}
	case reflect.Int:
		number, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return fmt.Errorf("%.64q is not a count: write digits alone, such as 1000", value)
		}
		field.SetInt(int64(number))
	default:
		panic("config: no decoder for " + field.Type().String())
	}
	return nil
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return key
}

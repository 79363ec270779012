package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// listedPackage is what `go list` says of a package.
type listedPackage struct {
	ImportPath, Name, Dir, Export string
	GoFiles                       []string
	Module                        struct{ Main bool }
}

// sourceGroups returns the keys of config.Config, and the fields of each value
// that the code under cmd/glovebox encodes as JSON. Protobuf messages are left
// to `buf breaking`.
func sourceGroups(dir string) (groups []group, err error) {
	list := exec.Command("go", "list", "-buildvcs=false", "-deps", "-export", "-json=ImportPath,Name,Dir,Export,GoFiles,Module", "./cmd/glovebox")
	list.Dir = dir
	listing, err := output(list)
	if err != nil {
		return nil, err
	}
	exports, files := map[string]string{}, token.NewFileSet()
	imports := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	// A package is listed after those that it imports.
	for packages := json.NewDecoder(strings.NewReader(listing)); packages.More(); {
		var p listedPackage
		if err := packages.Decode(&p); err != nil {
			return nil, err
		}
		exports[p.ImportPath] = p.Export
		switch {
		case !p.Module.Main:
		case p.Name == "config":
			config, err := imports.Import(p.ImportPath)
			if err != nil {
				return nil, err
			}
			if root := config.Scope().Lookup("Config"); root != nil {
				groups = append(groups, group{configFile, p.ImportPath, fieldPaths(root.Type(), "yaml", "", nil)})
			}
		case strings.Contains(p.ImportPath, "/cmd/glovebox"):
			printed, err := jsonGroups(p, files, imports)
			if err != nil {
				return nil, err
			}
			groups = append(groups, printed...)
		}
	}
	return groups, nil
}

// jsonGroups has a group for each value that p passes to encoding/json, or to
// a function with JSON in its name.
func jsonGroups(p listedPackage, files *token.FileSet, imports types.Importer) (groups []group, err error) {
	var parsed []*ast.File
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, 0)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, file)
	}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}}
	if _, err := (&types.Config{Importer: imports}).Check(p.ImportPath, files, parsed, info); err != nil {
		return nil, err
	}
	for _, file := range parsed {
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && encodesJSON(info, call) {
				at := files.Position(call.Pos())
				where := fmt.Sprintf("%s:%d", filepath.Base(at.Filename), at.Line)
				groups = append(groups, group{jsonOutput, where, valuePaths(info, call.Args[len(call.Args)-1], "")})
			}
		}
	}
	return groups, nil
}

func encodesJSON(info *types.Info, call *ast.CallExpr) bool {
	name, _ := call.Fun.(*ast.Ident)
	if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
		name = selector.Sel
	}
	f, ok := info.Uses[name].(*types.Func)
	return ok && len(call.Args) > 0 &&
		(strings.Contains(f.Name(), "JSON") || f.FullName() == "(*encoding/json.Encoder).Encode" || f.FullName() == "encoding/json.Marshal")
}

// valuePaths is fieldPaths for an expression, which may be a map literal.
func valuePaths(info *types.Info, value ast.Expr, prefix string) (paths []string) {
	literal, ok := value.(*ast.CompositeLit)
	if _, isMap := info.TypeOf(value).Underlying().(*types.Map); !ok || !isMap {
		return fieldPaths(info.TypeOf(value), "json", prefix, nil)
	}
	for _, element := range literal.Elts {
		pair := element.(*ast.KeyValueExpr)
		if key := info.Types[pair.Key].Value; key != nil && key.Kind() == constant.String {
			path := prefix + "." + constant.StringVal(key)
			paths = append(append(paths, path), valuePaths(info, pair.Value, path)...)
		}
	}
	return paths
}

// fieldPaths lists the fields that t is encoded with, in the form .a[].b. outer
// holds the types that contain t.
func fieldPaths(t types.Type, tag, prefix string, outer []types.Type) (paths []string) {
	if method, _, _ := types.LookupFieldOrMethod(t, true, nil, "ProtoReflect"); method != nil || slices.Contains(outer, t) {
		return nil
	}
	outer = append(outer, t)
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return fieldPaths(t.Elem(), tag, prefix, outer)
	case interface{ Elem() types.Type }:
		return fieldPaths(t.Elem(), tag, prefix+"[]", outer)
	case *types.Struct:
		for i := range t.NumFields() {
			field := t.Field(i)
			name, _, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get(tag), ",")
			switch {
			case field.Embedded() && name == "":
				paths = append(paths, fieldPaths(field.Type(), tag, prefix, outer)...)
			case field.Exported() && name != "-":
				path := prefix + "." + cmp.Or(name, field.Name())
				paths = append(append(paths, path), fieldPaths(field.Type(), tag, path, outer)...)
			}
		}
	}
	return paths
}

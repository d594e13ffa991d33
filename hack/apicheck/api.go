package main

import (
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
)

// A name is an exported object of a package, or a field or method of one.
type name struct{ pkg, object, member string }

func (n name) String() string {
	return strings.TrimSuffix(path.Base(n.pkg)+"."+n.object+"."+n.member, ".")
}

// An api is what the packages that other modules can import export.
type api map[name]types.Object

func loadAPI(dir string) (api, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Export}}\t{{if not .DepOnly}}{{.Name}}{{end}}", "./...")
	list.Dir = dir
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("compiling %s: %w", dir, err)
	}
	exports := map[string]string{}
	var public []string
	for line := range bytes.Lines(output) {
		fields := strings.Split(strings.TrimRight(string(line), "\r\n"), "\t")
		importPath, export, pkgName := fields[0], fields[1], fields[2]
		exports[importPath] = export
		isOurLibrary := export != "" && pkgName != "" && pkgName != "main"
		isInternal := slices.Contains(strings.Split(importPath, "/"), "internal")
		if isOurLibrary && !isInternal {
			public = append(public, importPath)
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(importPath string) (io.ReadCloser, error) {
		return os.Open(exports[importPath])
	})
	a := api{}
	for _, importPath := range public {
		pkg, err := packages.Import(importPath)
		if err != nil {
			return nil, err
		}
		for _, object := range pkg.Scope().Names() {
			if token.IsExported(object) {
				a[name{pkg: importPath, object: object}] = pkg.Scope().Lookup(object)
			}
		}
	}
	return a, nil
}

// facts returns what a program may rely on about each name, worded so that it
// can be compared with the facts of other.
func (a api) facts(other api) map[name][]string {
	names := typeNames{}
	for n, object := range a {
		_, isType := object.(*types.TypeName)
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if !isType || !isNamed || other[n] == nil {
			continue
		}
		// Of several names for one type, both sides must pick the same.
		if names[named] == "" || n.String() < names[named] {
			names[named] = n.String()
		}
	}
	facts := map[name][]string{}
	for n, object := range a {
		switch object := object.(type) {
		case *types.TypeName:
			names.addType(facts, n, object.Type())
		case *types.Const:
			facts[n] = []string{fmt.Sprintf("const %s = %s", names.spell(object.Type()), object.Val().ExactString())}
		case *types.Var:
			facts[n] = []string{"var " + names.spell(object.Type())}
		default:
			facts[n] = []string{names.spell(object.Type())}
		}
	}
	return facts
}

// typeNames has one public name for each type, wherever that is declared.
type typeNames map[*types.Named]string

func (names typeNames) addType(facts map[name][]string, n name, t types.Type) {
	add := func(member, fact string) {
		if key := (name{n.pkg, n.object, member}); member == "" || token.IsExported(member) {
			facts[key] = append(facts[key], fact)
		}
	}
	add("", "identical to "+names.spell(t))
	if _, isStruct := t.Underlying().(*types.Struct); isStruct {
		add("", "a struct")
		for _, field := range fields(t) {
			add(field.Name(), "a field of type "+names.spell(field.Type()))
		}
	} else {
		add("", names.spell(t.Underlying())) // An interface that gains a method is thus a break.
	}
	if types.Comparable(t) {
		add("", "comparable")
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		add(method.Obj().Name(), "a method of the pointer, "+names.spell(method.Type()))
	}
	for method := range types.NewMethodSet(t).Methods() {
		add(method.Obj().Name(), "a method of the value, "+names.spell(method.Type()))
	}
}

// fields includes those that are promoted from embedded structs.
func fields(t types.Type) (all []*types.Var) {
	if s, isStruct := t.Underlying().(*types.Struct); isStruct {
		for field := range s.Fields() {
			all = append(all, field)
			if field.Embedded() {
				all = append(all, fields(field.Type())...)
			}
		}
	}
	return all
}

// spell is like [types.TypeString], but sees through aliases and leaves out the
// names of parameters.
func (names typeNames) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if public := names[t]; public != "" {
			return public
		}
		return t.String()
	case *types.Pointer:
		return "*" + names.spell(t.Elem())
	case *types.Slice:
		return "[]" + names.spell(t.Elem())
	case *types.Map:
		return "map[" + names.spell(t.Key()) + "]" + names.spell(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + names.spell(t.Elem())
	case *types.Tuple:
		var list []string
		for v := range t.Variables() {
			list = append(list, names.spell(v.Type()))
		}
		return strings.Join(list, ", ")
	case *types.Signature:
		params := names.spell(t.Params())
		if t.Variadic() {
			params += "..."
		}
		return "func(" + params + ") (" + names.spell(t.Results()) + ")"
	case *types.Interface:
		var list []string
		for method := range t.Methods() {
			list = append(list, method.Name()+" "+names.spell(method.Type()))
		}
		return "interface{" + strings.Join(list, "; ") + "}"
	default:
		return t.String()
	}
}

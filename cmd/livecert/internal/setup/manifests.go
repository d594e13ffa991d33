package setup

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/livecert/livecert/internal/pki/trust"
)

// maxFileSize leaves room for hundreds of CRDs with their schemas.
const maxFileSize = 128 << 20

var (
	// placeholder matches what Helm, envsubst and kustomize's vars replace.
	placeholder = regexp.MustCompile(`\{\{|\$[{(]`)

	errTemplate  = errors.New(`it is a template that has not been rendered: pass what "helm template" or your own tool prints`)
	errKustomize = errors.New(`it is a kustomization, not manifests: pass what "kustomize build" prints`)
)

// An object is one manifest.
type object struct {
	unstructured.Unstructured
	// namespace falls back on -n. It is empty if there is neither.
	namespace string
}

func (o *object) String() string { return o.GetKind() + " " + trust.Quote(o.GetName()) }

// decode reads the field at path, which may be absent, into a typed value.
func decode[T any](o *object, path ...string) (value T, err error) {
	field, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	data, _ := json.Marshal(field) // It came from JSON.
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s: %s cannot be read: %w", o, cmp.Or(strings.Join(path, "."), "it"), err)
	}
	return value, nil
}

// manifests are the objects in the order that they were read.
type manifests struct {
	objects []*object
	// namespace is that of -n.
	namespace string
}

func (m manifests) ofKind(group string, kinds ...string) (found []*object) {
	for _, o := range m.objects {
		if slices.Contains(kinds, o.GetKind()) && o.GroupVersionKind().Group == group {
			found = append(found, o)
		}
	}
	return found
}

// in returns the objects of those kinds that are in namespace.
func (m manifests) in(namespace, group string, kinds ...string) []*object {
	return slices.DeleteFunc(m.ofKind(group, kinds...), func(o *object) bool { return o.namespace != namespace })
}

// named returns an object of the core group, or nil.
func (m manifests) named(kind, namespace, name string) *object {
	for _, o := range m.in(namespace, "", kind) {
		if o.GetName() == name {
			return o
		}
	}
	return nil
}

type identity struct {
	kind            schema.GroupKind
	namespace, name string
}

// A reader lets a later manifest of an object replace an earlier one, as applying them does.
type reader struct {
	manifests
	seen map[identity]*object
}

func readManifests(paths []string, stdin io.Reader, namespace string) (manifests, error) {
	r := reader{manifests{namespace: namespace}, map[identity]*object{}}
	for _, path := range paths {
		if path == "-" {
			if err := r.read(stdin); err != nil {
				return manifests{}, fmt.Errorf("standard input: %w", err)
			}
		} else if err := r.readPath(path); err != nil {
			return manifests{}, err
		}
	}
	if len(r.objects) == 0 {
		return manifests{}, errors.New("the input has no Kubernetes object; if another command prints it, see whether that failed")
	}
	return r.manifests, nil
}

// readPath takes a directory as kubectl does: its YAML and JSON files, and none below.
func (r *reader) readPath(path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return r.readFile(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	found := false
	for _, entry := range entries {
		if entry.Name() == "Chart.yaml" {
			return fmt.Errorf("%s: %w", path, errTemplate)
		}
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			if err := r.readFile(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
			found = true
		}
	}
	if !found {
		return fmt.Errorf("%s has no .yaml, .yml or .json file, and directories below it are not read: name each with -f", path)
	}
	return nil
}

func (r *reader) readFile(path string) error {
	if strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) == "kustomization" {
		return fmt.Errorf("%s: %w", path, errKustomize)
	}
	if filepath.Ext(path) == ".tgz" { // As Helm packages a chart.
		return fmt.Errorf("%s: %w", path, errTemplate)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := r.read(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (r *reader) read(source io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileSize {
		return fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	}
	// The splitter loses a last line that fills its buffer and has no line feed.
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(append(data, '\n'))))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = r.readDocument(document)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", n, err)
		}
	}
}

// readDocument loops because JSON objects follow each other with no separator.
func (r *reader) readDocument(document []byte) error {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), len(document))
	for {
		var raw json.RawMessage
		switch err := decoder.Decode(&raw); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && bytes.Contains(document, []byte("{{")):
			// Braces alone prove nothing: alert rules keep theirs when rendered.
			return errTemplate
		case err != nil:
			return err
		case len(raw) == 0:
			continue
		}
		var value any
		if err := utiljson.Unmarshal(raw, &value); err != nil {
			return err
		}
		if err := r.add(value); err != nil {
			return err
		}
	}
}

func (r *reader) add(value any) error {
	switch value := value.(type) {
	case nil:
		return nil
	case []any:
		for _, item := range value {
			if err := r.add(item); err != nil {
				return err
			}
		}
		return nil
	case map[string]any:
		return r.addObject(&object{Unstructured: unstructured.Unstructured{Object: value}})
	default:
		return errors.New("it is plain text, not a Kubernetes object")
	}
}

func (r *reader) addObject(o *object) error {
	switch kind := o.GetKind(); {
	case o.GroupVersionKind().Group == "kustomize.config.k8s.io":
		return errKustomize
	case strings.HasSuffix(kind, "List") && o.IsList():
		return r.add(o.Object["items"])
	case kind == "" && o.GetAPIVersion() == "" && o.Object["metadata"] == nil:
		return nil // Helm says what it has pulled from a registry, in front of the manifests.
	case kind == "" || o.GetAPIVersion() == "":
		return errors.New("it lacks apiVersion or kind")
	}
	o.namespace = cmp.Or(o.GetNamespace(), r.namespace)
	id := identity{o.GroupVersionKind().GroupKind(), o.namespace, o.GetName()}
	if earlier := r.seen[id]; earlier != nil && id.name != "" {
		*earlier = *o
	} else {
		r.seen[id], r.objects = o, append(r.objects, o)
	}
	return nil
}

// checkName refuses what the API server would, so that what is printed as code
// holds only names.
func checkName(what, name string, problems func(string) []string) error {
	found := problems(name)
	switch {
	case len(found) == 0:
		return nil
	case name == "":
		return fmt.Errorf("%s is missing, or is not a string", what)
	case placeholder.MatchString(name):
		return fmt.Errorf("%s is %s, so %w", what, trust.Quote(name), errTemplate)
	default:
		problem, _, _ := strings.Cut(found[0], " (e.g.")
		return fmt.Errorf("%s is %s, which Kubernetes would refuse: %s", what, trust.Quote(name), problem)
	}
}

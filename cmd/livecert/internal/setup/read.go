package setup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const (
	// maxFileSize leaves room for hundreds of CRDs with their schemas.
	maxFileSize = 128 << 20
	// maxAliased limits what the aliases of all inputs stand for. Each node counts as
	// nodeSize beside its text, so that empty ones are not free.
	maxAliased = 16 << 20
	nodeSize   = 32
)

var (
	errTemplate  = errors.New(`it is a template that has not been rendered: pass what "helm template" or your own tool prints`)
	errKustomize = errors.New(`it is a kustomization, not manifests: pass what "kustomize build" prints`)
)

// A reader collects the objects of all inputs.
type reader struct {
	stdin io.Reader
	// namespace is that of -n.
	namespace string
	objects   []*object
	// aliased is how many bytes YAML aliases have stood for so far.
	aliased int
}

func readManifests(paths []string, stdin io.Reader, namespace string) (*manifests, error) {
	r := reader{stdin: stdin, namespace: namespace}
	for _, path := range paths {
		if err := r.readPath(path); err != nil {
			return nil, err
		}
	}
	if len(r.objects) == 0 {
		return nil, errors.New("the input has no Kubernetes object. If another command prints it, see whether that failed. If it is a directory, directories below it are not read")
	}
	return newManifests(r.objects), nil
}

// readPath takes a directory as kubectl does: its YAML and JSON files, and none below.
func (r *reader) readPath(path string) error {
	if path == "-" {
		return r.read("standard input", r.stdin)
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return r.readFile(path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err == nil && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			err = r.readFile(filepath.Join(path, entry.Name()))
		}
	}
	return err
}

func (r *reader) readFile(path string) error {
	switch {
	case strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) == "kustomization":
		return fmt.Errorf("%s: %w", path, errKustomize)
	case filepath.Base(path) == "Chart.yaml" || filepath.Ext(path) == ".tgz":
		return fmt.Errorf("%s: %w", path, errTemplate)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return r.read(path, file)
}

func (r *reader) read(name string, source io.Reader) error {
	text := transform.NewReader(source, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(text, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if len(data) > maxFileSize {
		return fmt.Errorf("%s: it is larger than %d MiB", name, maxFileSize>>20)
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
			return fmt.Errorf("%s: document %d: %w", name, n, err)
		}
	}
}

// readDocument loops because JSON objects follow each other with no separator.
func (r *reader) readDocument(document []byte) error {
	// The decoder copies out each alias, and limits only the number of nodes, so a long
	// string that is repeated would exhaust memory. It is also the one to report bad syntax.
	var root yamlv3.Node
	if bytes.ContainsRune(document, '&') && yamlv3.Unmarshal(document, &root) == nil {
		r.countAliased(&root, false)
	}
	if r.aliased > maxAliased {
		return fmt.Errorf("YAML aliases (*name) expand to more than %d MiB: see whether one repeats too much", maxAliased>>20)
	}
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), len(document))
	for {
		var value any
		switch err := decoder.Decode(&value); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && bytes.Contains(document, []byte("{{")):
			// Braces alone prove nothing: alert rules keep theirs when rendered.
			return errTemplate
		case err != nil:
			return err
		}
		if err := r.add(value); err != nil {
			return err
		}
	}
}

// countAliased adds up what the aliases under node stand for. It stops at the limit,
// which also ends an alias that contains itself.
func (r *reader) countAliased(node *yamlv3.Node, inAlias bool) {
	if r.aliased > maxAliased {
		return
	}
	if inAlias {
		r.aliased += nodeSize + len(node.Value)
	}
	if node.Alias != nil {
		r.countAliased(node.Alias, true)
	}
	for _, child := range node.Content {
		r.countAliased(child, inAlias)
	}
}

// add takes one decoded value: an object, or a list of them.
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
	r.objects = append(r.objects, o)
	return nil
}

package setup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/livecert/livecert/internal/pki/trust"
)

// An object is one manifest.
type object struct {
	unstructured.Unstructured
	// namespace falls back on -n. It is empty if there is neither.
	namespace string
	// arguments are the words in its containers' commands, arguments and environment,
	// but for URLs, which are what a client is given.
	arguments []string
}

func (o *object) String() string { return o.GetKind() + " " + trust.Quote(o.GetName()) }

// kind includes the group, as in "Deployment.apps".
func (o *object) kind() string { return o.GroupVersionKind().GroupKind().String() }

// decode reads the field at path, which may be absent, into a typed value.
func decode[T any](o *object, path ...string) (value T, err error) {
	field, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	data, _ := json.Marshal(field) // The field came from JSON.
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s: %s cannot be read: %w", o, strings.Join(path, "."), err)
	}
	return value, nil
}

// A key is a name, or some other value, within a namespace.
type key struct{ namespace, value string }

// manifests holds the objects in indexes, since searching all of them for each server
// would take quadratic time.
type manifests struct {
	byKind map[string][]*object
	// byName has "kind/name" as its values, and byPodLabel has "label=value".
	byName     map[key]*object
	byPodLabel map[key][]*object
	// byHost finds what issues a certificate by one of its DNS names.
	byHost   map[key][]*object
	mentions map[key][]*mention
}

func newManifests(objects []*object) *manifests {
	m := &manifests{
		byKind:     map[string][]*object{},
		byName:     map[key]*object{},
		byPodLabel: map[key][]*object{},
		byHost:     map[key][]*object{},
		mentions:   map[key][]*mention{},
	}
	// A later manifest of an object replaces an earlier one, as it does when they are applied.
	for _, o := range objects {
		m.byName[key{o.namespace, o.kind() + "/" + o.GetName()}] = o
	}
	for _, o := range objects {
		if o.GetName() != "" && m.get(o.kind(), o.namespace, o.GetName()) != o {
			continue
		}
		m.byKind[o.kind()] = append(m.byKind[o.kind()], o)
		for label, value := range o.podLabels() {
			k := key{o.namespace, label + "=" + value}
			m.byPodLabel[k] = append(m.byPodLabel[k], o)
		}
		_, hosts := o.issues()
		for _, host := range hosts {
			k := key{o.namespace, strings.ToLower(host)}
			m.byHost[k] = append(m.byHost[k], o)
		}
		m.addMentions(o, []string{"", ""}, nil, o.Object)
	}
	return m
}

// get returns nil if the manifests have no such object.
func (m *manifests) get(kind, namespace, name string) *object {
	return m.byName[key{namespace, kind + "/" + name}]
}

// A mention records that an object has some name in one of its fields. No schema
// says which fields of an unknown kind name a Secret, so every field counts unless
// it is known to name something else.
type mention struct {
	*object
	mounts bool
	// keys are those that stand beside the name, as in a secretKeyRef or a volume's items.
	keys []string
}

// describe adds the flags that speak of certificates, since one of them may switch a
// rotator on. It leaves out their values, which might be passwords.
func (o *mention) describe() string {
	flags := slices.DeleteFunc(slices.Clone(o.arguments), func(word string) bool {
		return !strings.HasPrefix(word, "--") || !strings.Contains(word, "cert")
	})
	if len(flags) == 0 {
		return o.String()
	}
	return fmt.Sprintf("%s (run with %s)", o, trust.List(flags, trust.Quote))
}

// otherFields never name a Secret. Charts give one name to a Secret, a Service, a
// container and their labels, so without this list nearly every object would count.
var otherFields = sets.New(
	"labels", "matchLabels", "selector", "affinity", "namespace", "service", "serviceAccount", "serviceAccountName",
	"roleRef", "issuerRef", "configMap", "dnsNames", "image", "volumeMounts", "ports", "status", "openAPIV3Schema",
	"metadata.name", "containers.name", "initContainers.name", "volumes.name", "webhooks.name", "cert-manager.io/inject-ca-from",
)

// word matches a name, and the namespace that may stand before it.
var word = regexp.MustCompile(`(?:([\w.-]+)/)?([\w.-]+)`)

// addMentions walks value, which is the JSON at path in o. Its last field is one of owner's.
func (m *manifests) addMentions(o *object, path []string, owner map[string]any, value any) {
	field := path[len(path)-1]
	qualified := path[len(path)-2] + "." + field
	if otherFields.HasAny(field, qualified) {
		return
	}
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			m.addMentions(o, append(path, name), value, child)
		}
	case []any:
		for _, item := range value {
			m.addMentions(o, path, owner, item)
		}
	case string:
		namespace, _ := owner["namespace"].(string)
		isArgument := field == "command" || field == "args" || qualified == "env.value"
		for _, match := range word.FindAllStringSubmatch(strings.ReplaceAll(value, "$(POD_NAMESPACE)", o.namespace), -1) {
			name := key{cmp.Or(match[1], namespace, o.namespace), match[2]}
			if known := m.mentions[name]; known == nil || known[len(known)-1].object != o {
				m.mentions[name] = append(known, &mention{object: o})
			}
			found := m.mentions[name][len(m.mentions[name])-1]
			found.mounts = found.mounts || slices.Contains(path, "volumes")
			if isArgument && !strings.Contains(value, "://") {
				o.arguments = append(o.arguments, match[2])
			}
			if owner[field] == match[2] {
				found.keys = append(found.keys, keysIn(owner)...)
			}
		}
	}
}

// keysIn returns the keys that a reference to a Secret selects.
func keysIn(reference map[string]any) (keys []string) {
	items, _ := reference["items"].([]any)
	for _, item := range append([]any{reference}, items...) {
		fields, _ := item.(map[string]any)
		if key, ok := fields["key"].(string); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// usersOf returns the objects that name a Secret, other than the server's own workload.
// An object without a namespace may mean any. A binding names only subjects and a role.
func (m *manifests) usersOf(s *server, secret string) []*mention {
	all := slices.Concat(m.mentions[key{s.namespace(), secret}], m.mentions[key{"", secret}])
	return slices.DeleteFunc(all, func(o *mention) bool {
		return strings.HasSuffix(o.GetKind(), "RoleBinding") || o.object == s.workload
	})
}

// placeholder matches what Helm, envsubst and kustomize's vars replace.
var placeholder = regexp.MustCompile(`\{\{|\$[{(]`)

// checkName refuses a name that the API server would refuse, so that nothing else
// reaches the code that is printed.
func checkName(what, name string, validate func(string) []string) error {
	problems := validate(name)
	switch {
	case len(problems) == 0:
		return nil
	case name == "":
		return fmt.Errorf("%s is missing, or is not a string", what)
	case placeholder.MatchString(name):
		return fmt.Errorf("%s is %s, so %w", what, trust.Quote(name), errTemplate)
	default:
		problem, _, _ := strings.Cut(problems[0], " (e.g.")
		return fmt.Errorf("%s is %s, which Kubernetes would refuse: %s", what, trust.Quote(name), problem)
	}
}

package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/podnamespace"
)

// Append adds s to specs, with its default namespace filled in. It refuses a
// spec that is there already, or that no object can match.
func Append(specs []Spec, s Spec) ([]Spec, error) {
	if s.kind == "" {
		return nil, errors.New("the target is empty: make it with a function such as cabundle.ValidatingWebhook")
	}
	if s.kind == ConfigMap {
		namespace, err := podnamespace.Resolve(s.namespace)
		if err != nil {
			return nil, fmt.Errorf("%s: the namespace %w", s, err)
		}
		s.namespace = namespace
	}
	if err := s.checkObjects(); err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	if err := s.checkBundles(); err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	if slices.ContainsFunc(specs, func(other Spec) bool { return other.String() == s.String() }) {
		return nil, fmt.Errorf("%s is listed twice", s)
	}
	return append(specs, s), nil
}

// checkObjects checks the part of s that says which objects it means.
func (s Spec) checkObjects() error {
	if s.namespace != "" {
		if problems := validation.IsDNS1123Label(s.namespace); len(problems) > 0 {
			return fmt.Errorf("namespace %q: %s", s.namespace, problems[0])
		}
	}
	if s.resource.Version == "" || len(validation.IsDNS1123Label(s.resource.Resource)) > 0 {
		return errors.New(`the resource needs a version and its plural name in lower case, such as "v1" and "secrets"`)
	}
	if s.selector == nil {
		if s.name == "" || s.name == "." || s.name == ".." || strings.ContainsAny(s.name, "/% ") {
			return fmt.Errorf("%q is not an object's name", s.name)
		}
		return nil
	}
	if s.name != "" {
		return fmt.Errorf("with Matching, the name must be empty, not %q", s.name)
	}
	selector, err := labels.Parse(*s.selector)
	if err != nil {
		return err
	}
	if selector.Empty() {
		return errors.New("an empty selector would match every object")
	}
	return nil
}

// checkBundles checks the part of s that says where in an object the bundles are.
func (s Spec) checkBundles() error {
	choosesEntries := s.entries != nil || s.allEntries
	switch {
	case choosesEntries && !s.kind.hasEntries():
		return errors.New("only webhook configurations have entries")
	case s.entries != nil && len(s.entries) == 0:
		return errors.New("Entries needs at least one name") //nolint:staticcheck // It is a method's name.
	case s.kind == ConfigMap:
		if problems := validation.IsConfigMapKey(s.path[1]); len(problems) > 0 {
			return fmt.Errorf("key %q: %s", s.path[1], problems[0])
		}
	case s.kind == anyResource:
		if len(s.path) == 0 || slices.Contains(s.path, "") || strings.Contains(s.path[0], ".") {
			return errors.New(`give the path as one argument for each field, such as "spec", "caBundle"`)
		}
	case s.plain:
		return errors.New("only a Field can hold plain PEM")
	}
	return nil
}

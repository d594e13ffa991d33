package setup

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
)

// A rule grants its verbs on the named objects, or on all if it names none.
type rule struct {
	resource schema.GroupResource
	// namespace is empty for a rule of a ClusterRole.
	namespace    string
	names, verbs []string
}

func rulesFor(s *server, mode mode) (rules []*rule) {
	ofSecret, ofTargets := target.Watched, target.Injected
	switch mode {
	case guard:
		ofTargets = target.Watched
	case rotator:
		ofSecret = target.Kept
	}
	needs := target.SecretNeeds(types.NamespacedName{Namespace: s.namespace(), Name: s.secret.name}, ofSecret)
	for _, t := range s.targets {
		needs = append(needs, t.spec().Needs(ofTargets)...)
	}
	for _, need := range needs {
		if need.Occasion == target.ToCreate && s.secret.isShippedEmpty() {
			continue
		}
		// The objects of one resource all have the same use, so they can share a rule.
		i := slices.IndexFunc(rules, func(r *rule) bool { return r.resource == need.Resource && (r.names == nil) == (need.Name == "") })
		if i < 0 {
			i = len(rules)
			rules = append(rules, &rule{resource: need.Resource, namespace: need.Namespace})
		}
		rules[i].verbs = appendNew(rules[i].verbs, need.Verb)
		if need.Name != "" {
			rules[i].names = append(rules[i].names, need.Name)
		}
	}
	return rules
}

// markers quotes every name, since controller-gen scans a bare one as Go tokens.
func markers(rules []*rule) string {
	var out strings.Builder
	for _, r := range rules {
		fmt.Fprintf(&out, "// +kubebuilder:rbac:groups=%q,", r.resource.Group)
		if r.namespace != "" {
			fmt.Fprintf(&out, "namespace=%q,", r.namespace)
		}
		fmt.Fprintf(&out, "resources=%s,", r.resource.Resource)
		if r.names != nil {
			fmt.Fprintf(&out, "resourceNames=%s,", strings.Join(distinct(r.names, strconv.Quote), ";"))
		}
		fmt.Fprintf(&out, "verbs=%s\n", strings.Join(r.verbs, ";"))
	}
	return out.String()
}

// roles returns a Role and a ClusterRole with their bindings. The YAML is written out
// to keep each list on one line, and names are quoted because one may read as a number.
func roles(s *server, rules []*rule) string {
	var out strings.Builder
	for _, kind := range []string{"Role", "ClusterRole"} {
		out.WriteString(s.rbacHeader(kind) + "rules:\n")
		for _, r := range rules {
			if (r.namespace != "") != (kind == "Role") {
				continue
			}
			fmt.Fprintf(&out, "- apiGroups: [%q]\n  resources: [%s]\n", r.resource.Group, r.resource.Resource)
			if r.names != nil {
				fmt.Fprintf(&out, "  resourceNames: [%s]\n", join(r.names, strconv.Quote))
			}
			fmt.Fprintf(&out, "  verbs: [%s]\n", strings.Join(r.verbs, ", "))
		}
		out.WriteString(s.binding(kind, s.roleName()))
	}
	return out.String()
}

// markerBindings binds what controller-gen makes of the markers: a Role and a
// ClusterRole of one name, of which a scaffold binds only one.
func markerBindings(m *manifests, s *server) (string, error) {
	var name string
	unbound := []string{"Role", "ClusterRole"}
	for _, binding := range m.mentions[key{s.namespace(), s.account()}] {
		role, _ := decode[rbacv1.RoleRef](binding.object, "roleRef")
		if strings.HasSuffix(role.Name, "manager-role") {
			name = role.Name
			unbound = slices.DeleteFunc(unbound, func(kind string) bool { return kind == role.Kind && binding.GetKind() == kind+"Binding" })
		}
	}
	if name == "" {
		return "", errors.New(`markers add to kubebuilder's "manager-role", but the manifests bind no such role to its ServiceAccount: use --rbac yaml`)
	}
	return strings.Join(distinct(unbound, func(kind string) string { return s.binding(kind, name) }), ""), nil
}

func (s *server) binding(roleKind, role string) string {
	return s.rbacHeader(roleKind+"Binding") +
		fmt.Sprintf("roleRef: {apiGroup: %s, kind: %s, name: %q}\n", rbacv1.GroupName, roleKind, role) +
		fmt.Sprintf("subjects: [{kind: ServiceAccount, name: %q, namespace: %q}]\n", s.account(), s.namespace())
}

// rbacHeader starts with a separator, so that the document can be appended to a file.
func (s *server) rbacHeader(kind string) string {
	header := fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata:\n  name: %q\n", rbacv1.SchemeGroupVersion, kind, s.roleName())
	if !strings.HasPrefix(kind, "Cluster") {
		header += fmt.Sprintf("  namespace: %q\n", s.namespace())
	}
	return header
}

// roleName has the namespace, since the name of a ClusterRole must be unique in the
// cluster. A workload's further servers add their port, so that no role replaces another.
func (s *server) roleName() string {
	name := "livecert." + s.namespace() + "." + s.workload.GetName()
	if s.siblings[0] != s {
		name += "." + s.port
	}
	return name
}

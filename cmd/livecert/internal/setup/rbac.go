package setup

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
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

func rulesFor(s *server, mode mode) (rules []rule) {
	ofSecret, ofTargets := target.Watched, target.Injected
	switch mode {
	case guard:
		ofTargets = target.Watched
	case rotator:
		ofSecret = target.Kept
	}
	needs := target.SecretNeeds(types.NamespacedName{Namespace: s.namespace, Name: s.secret.name}, ofSecret)
	for _, t := range s.targets {
		needs = append(needs, t.spec().Needs(ofTargets)...)
	}
	for _, need := range needs {
		if need.Occasion == target.ToCreate && s.secret.isShippedEmpty() {
			continue
		}
		// The objects of one resource all have the same use, so they can share a rule.
		i := slices.IndexFunc(rules, func(r rule) bool { return r.resource == need.Resource && (r.names == nil) == (need.Name == "") })
		if i < 0 {
			i, rules = len(rules), append(rules, rule{resource: need.Resource, namespace: need.Namespace})
		}
		if rules[i].verbs = appendNew(rules[i].verbs, need.Verb); need.Name != "" {
			rules[i].names = appendNew(rules[i].names, need.Name)
		}
	}
	return rules
}

// markers quotes every name, since controller-gen scans a bare one as Go tokens.
func markers(rules []rule) string {
	var out strings.Builder
	for _, r := range rules {
		fmt.Fprintf(&out, "// +kubebuilder:rbac:groups=%q,", r.resource.Group)
		if r.namespace != "" {
			fmt.Fprintf(&out, "namespace=%q,", r.namespace)
		}
		fmt.Fprintf(&out, "resources=%s,", r.resource.Resource)
		if r.names != nil {
			fmt.Fprintf(&out, "resourceNames=%s,", quoted(r.names, ";"))
		}
		fmt.Fprintf(&out, "verbs=%s\n", strings.Join(r.verbs, ";"))
	}
	return out.String()
}

// roleName has the namespace, since that of a ClusterRole must be unique in the cluster.
func (s *server) roleName() string {
	return "livecert." + s.namespace + "." + s.workloads[0].GetName()
}

// roles returns a Role and a ClusterRole with their bindings, as YAML.
func roles(s *server, rules []rule) (string, error) {
	role := &rbacv1.Role{TypeMeta: rbacType("Role"), ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: s.roleName()}}
	clusterRole := &rbacv1.ClusterRole{TypeMeta: rbacType("ClusterRole"), ObjectMeta: metav1.ObjectMeta{Name: s.roleName()}}
	for _, r := range rules {
		policy := rbacv1.PolicyRule{APIGroups: []string{r.resource.Group}, Resources: []string{r.resource.Resource}, ResourceNames: r.names, Verbs: r.verbs}
		if r.namespace == "" {
			clusterRole.Rules = append(clusterRole.Rules, policy)
		} else {
			role.Rules = append(role.Rules, policy)
		}
	}
	return encode(role, s.binding(role.Kind, role.Name), clusterRole, s.binding(clusterRole.Kind, clusterRole.Name))
}

// markerBindings binds what controller-gen makes of the markers: a Role and a
// ClusterRole of one name, of which a scaffold binds only one.
func markerBindings(m manifests, s *server) (string, error) {
	var name string
	unbound := []string{"Role", "ClusterRole"}
	for _, o := range m.ofKind(rbacv1.GroupName, "RoleBinding", "ClusterRoleBinding") {
		binding, err := decode[rbacv1.RoleBinding](o)
		if err != nil {
			return "", err
		}
		isOurs := slices.ContainsFunc(binding.Subjects, func(subject rbacv1.Subject) bool {
			return subject.Kind == rbacv1.ServiceAccountKind && slices.Contains(s.accounts(), subject.Name)
		})
		if isOurs && strings.HasSuffix(binding.RoleRef.Name, "manager-role") {
			name = binding.RoleRef.Name
			unbound = slices.DeleteFunc(unbound, func(kind string) bool { return kind == binding.RoleRef.Kind && o.GetKind() == kind+"Binding" })
		}
	}
	if name == "" {
		return "", fmt.Errorf(`markers add to kubebuilder's "manager-role", but the manifests bind no such role to %s: use --rbac yaml`, s)
	}
	var bindings []runtime.Object
	for _, kind := range unbound {
		bindings = append(bindings, s.binding(kind, name))
	}
	return encode(bindings...)
}

func (s *server) binding(roleKind, role string) runtime.Object {
	// The two kinds of binding have the same fields.
	binding := &rbacv1.RoleBinding{
		TypeMeta: rbacType(roleKind + "Binding"), ObjectMeta: metav1.ObjectMeta{Name: s.roleName()},
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: roleKind, Name: role},
	}
	if roleKind == "Role" {
		binding.Namespace = s.namespace
	}
	for _, account := range s.accounts() {
		binding.Subjects = append(binding.Subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: s.namespace, Name: account})
	}
	return binding
}

func rbacType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

// encode starts each document with a separator, so that it can be appended to a file.
func encode(objects ...runtime.Object) (string, error) {
	var out strings.Builder
	yaml := json.NewSerializerWithOptions(nil, nil, nil, json.SerializerOptions{Yaml: true})
	for _, o := range objects {
		out.WriteString("---\n")
		if err := yaml.Encode(o, &out); err != nil {
			return "", err
		}
	}
	return out.String(), nil
}

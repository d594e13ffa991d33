package setup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A server is one port of a Deployment, a StatefulSet or a DaemonSet.
type server struct {
	workload *object
	pod      corev1.PodSpec
	port     string
	// siblings are all the servers of the workload, this one included.
	siblings []*server
	// services lead to the port. addresses has them as "name:port", with the Service's own port.
	services, addresses []string
	// targets have only the entries that call this server.
	targets []*caller
	secret  secret
}

// findServers groups the entries by the workload and the port that they reach, and tells
// r of those that reach none. If only is set, it keeps to the server behind that Service.
func findServers(m *manifests, callers []*caller, only string, r *report) (servers []*server) {
	byWorkload := map[*object][]*server{}
	for _, c := range callers {
		for _, e := range c.entries {
			s, err := follow(m, e)
			if err != nil {
				if only == "" || (e.Service != nil && e.Service.Name == only) {
					r.leaveOut(c.describe(e), err, e.IsCalled())
				}
				continue
			}
			siblings := byWorkload[s.workload]
			if i := slices.IndexFunc(siblings, func(known *server) bool { return known.port == s.port }); i >= 0 {
				s = siblings[i]
			} else {
				byWorkload[s.workload] = append(siblings, s)
				servers = append(servers, s)
			}
			s.add(c, e)
		}
	}
	for _, s := range servers {
		s.siblings = byWorkload[s.workload]
	}
	return slices.DeleteFunc(servers, func(s *server) bool {
		return only != "" && !slices.Contains(s.services, only) && !slices.Contains(s.addresses, only)
	})
}

func (s *server) add(c *caller, e target.Bundle) {
	s.services = appendNew(s.services, e.Service.Name)
	s.addresses = appendNew(s.addresses, fmt.Sprintf("%s:%d", e.Service.Name, e.Service.Port))
	if len(s.targets) == 0 || s.targets[len(s.targets)-1].object != c.object {
		narrowed := *c
		narrowed.entries = nil
		s.targets = append(s.targets, &narrowed)
	}
	last := s.targets[len(s.targets)-1]
	last.entries = append(last.entries, e)
}

// follow returns the workload and the port that the API server reaches through e.
func follow(m *manifests, e target.Bundle) (*server, error) {
	if !e.IsCalled() {
		return nil, fmt.Errorf("the API server never calls it, since %s. If that changes, even at run time, run setup again on the changed object", e.NeverCalled)
	}
	if e.Service == nil {
		return nil, errors.New("it calls a URL or nothing, so the manifests do not show its server")
	}
	if e.Service.Namespace == "" {
		return nil, fmt.Errorf("it calls Service %s without a namespace: pass one with -n", trust.Quote(e.Service.Name))
	}
	if err := checkName("its Service's host", e.Service.Name+"."+e.Service.Namespace, validation.IsDNS1123Subdomain); err != nil {
		return nil, err
	}
	const lacks = "it calls Service %[1]s/%[2]s, but the manifests have %[3]s: pass all of them, as they are rendered for that namespace, and pass -n %[1]s if some name none"
	service := m.get("Service", e.Service.Namespace, e.Service.Name)
	if service == nil {
		return nil, fmt.Errorf(lacks, e.Service.Namespace, e.Service.Name, "no such Service")
	}
	spec, err := decode[corev1.ServiceSpec](service, "spec")
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.Port == e.Service.Port })
	if i < 0 {
		return nil, fmt.Errorf("it calls port %d, which %s does not have", e.Service.Port, service)
	}
	podPort := cmp.Or(spec.Ports[i].TargetPort, intstr.FromInt32(e.Service.Port))
	found, err := listening(m.selectedBy(service.namespace, spec.Selector), podPort)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, fmt.Errorf(lacks, e.Service.Namespace, e.Service.Name, "no Deployment, StatefulSet or DaemonSet that it selects")
	case len(found) > 1:
		return nil, fmt.Errorf("%s leads to %s: pass only one of those workloads, and give the rest the same changes and rights", service, join(found, (*server).String))
	}
	s := found[0]
	return s, cmp.Or(
		checkName("the name of its workload", s.workload.GetName(), validation.IsDNS1123Subdomain),
		checkName("the ServiceAccount of "+s.workload.String(), s.account(), validation.IsDNS1123Subdomain))
}

// listening returns a server for each workload that declares the port, since a chart's
// selector often spans all its components. If none declares it, any may listen there.
func listening(workloads []*object, port intstr.IntOrString) ([]*server, error) {
	var all, declaring []*server
	for _, workload := range workloads {
		pod, err := decode[corev1.PodSpec](workload, "spec", "template", "spec")
		if err != nil {
			return nil, err
		}
		s := &server{workload: workload, pod: pod, port: port.String()}
		all = append(all, s)
		for _, container := range s.containers() {
			for _, declared := range container.Ports {
				if port == intstr.FromString(declared.Name) || port == intstr.FromInt32(declared.ContainerPort) {
					s.port = fmt.Sprint(declared.ContainerPort)
					declaring = appendNew(declaring, s)
				}
			}
		}
	}
	if declaring != nil {
		return declaring, nil
	}
	return all, nil
}

// selectedBy looks only at the workloads that have the selector's rarest label.
func (m *manifests) selectedBy(namespace string, selector labels.Set) []*object {
	var labelled [][]*object
	for label, value := range selector {
		labelled = append(labelled, m.byPodLabel[key{namespace, label + "=" + value}])
	}
	if labelled == nil {
		return nil
	}
	fewest := slices.MinFunc(labelled, func(a, b []*object) int { return len(a) - len(b) })
	return slices.DeleteFunc(slices.Clone(fewest), func(o *object) bool { return !selector.AsSelectorPreValidated().Matches(o.podLabels()) })
}

// podLabels returns nil for an object that is no workload.
func (o *object) podLabels() (set labels.Set) {
	if slices.Contains([]string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps"}, o.kind()) {
		set, _ = decode[labels.Set](o, "spec", "template", "metadata", "labels")
	}
	return set
}

func (s *server) String() string { return fmt.Sprintf("port %s of %s", s.port, s.workload) }

func (s *server) namespace() string { return s.workload.namespace }

func (s *server) account() string {
	return cmp.Or(s.pod.ServiceAccountName, s.pod.DeprecatedServiceAccount, "default")
}

func (s *server) containers() []corev1.Container {
	return slices.Concat(s.pod.InitContainers, s.pod.Containers)
}

// hosts are the names that the API server verifies.
func (s *server) hosts() []string {
	return distinct(s.services, func(name string) string { return name + "." + s.namespace() + ".svc" })
}

// hasWebhook is false for an aggregated API server, which is not the manager's webhook server.
func (s *server) hasWebhook() bool {
	return slices.ContainsFunc(s.targets, func(t *caller) bool { return t.GetKind() != string(target.APIService) })
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

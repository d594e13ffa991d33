package setup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A server is one program, which may stand behind several Services.
type server struct {
	namespace string
	services  []*object
	workloads []workload
	targets   []*share
	secret    secret
}

// A share is the entries of a caller that lead to one server.
type share struct {
	*caller
	own []entry
}

// A workload is a Deployment, a StatefulSet or a DaemonSet.
type workload struct {
	*object
	pod corev1.PodTemplateSpec
}

func (w workload) account() string {
	return cmp.Or(w.pod.Spec.ServiceAccountName, w.pod.Spec.DeprecatedServiceAccount, "default")
}

func (w workload) containers() []corev1.Container {
	return slices.Concat(w.pod.Spec.InitContainers, w.pod.Spec.Containers)
}

func (w workload) declares(port intstr.IntOrString) bool {
	return slices.ContainsFunc(w.containers(), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return port == intstr.FromString(p.Name) || port == intstr.FromInt32(p.ContainerPort)
		})
	})
}

// omissions say why entries were left out.
type omissions struct {
	causes []string
	// matter is set if the API server may call one of them.
	matter bool
}

func (o *omissions) add(c *caller, e entry, gap unreached) {
	if versions, _ := decode[[]any](c.object, "spec", "versions"); len(versions) == 1 {
		gap += ". Or ignore it: it is never called while the CRD has only one version"
	} else {
		o.matter = true
	}
	o.causes = append(o.causes, fmt.Sprintf("%s %s", c.describe(e), gap))
}

// findServers groups the entries by the pods that they reach. If only is set, it
// is about the pods behind that Service alone.
func findServers(m manifests, only string) (servers []*server, leftOut omissions, err error) {
	callers, err := findCallers(m)
	if err != nil {
		return nil, leftOut, err
	}
	for _, c := range callers {
		for _, e := range c.entries {
			var gap unreached
			service, workloads, err := follow(m, e.Service)
			switch {
			case err != nil && only != "" && (e.Service == nil || e.Service.Name != only):
				continue
			case errors.As(err, &gap):
				leftOut.add(c, e, gap)
				continue
			case err != nil:
				return nil, leftOut, err
			}
			i := slices.IndexFunc(servers, func(s *server) bool {
				return slices.EqualFunc(s.workloads, workloads, func(a, b workload) bool { return a.object == b.object })
			})
			if i < 0 {
				i, servers = len(servers), append(servers, &server{namespace: service.namespace, workloads: workloads})
			}
			servers[i].add(service, c, e)
		}
	}
	servers = slices.DeleteFunc(servers, func(s *server) bool { return only != "" && !slices.Contains(s.serviceNames(), only) })
	switch {
	case len(servers)+len(leftOut.causes) > 0:
		return servers, leftOut, nil
	case only != "":
		return nil, leftOut, fmt.Errorf("no webhook, CRD conversion or APIService calls a Service named %s", trust.Quote(only))
	default:
		return nil, leftOut, errors.New(`the manifests have no webhook, CRD conversion or APIService: enable them, or in a kubebuilder project run "kubebuilder create webhook" and "make manifests"`)
	}
}

func (s *server) add(service *object, c *caller, e entry) {
	s.services = appendNew(s.services, service)
	if len(s.targets) == 0 || s.targets[len(s.targets)-1].caller != c {
		s.targets = append(s.targets, &share{caller: c})
	}
	last := s.targets[len(s.targets)-1]
	last.own = append(last.own, e)
}

// unreached completes a sentence about an entry whose pods the manifests do not show.
type unreached string

func (u unreached) Error() string { return string(u) }

// follow finds the pods that a call reaches.
func follow(m manifests, ref *target.Service) (*object, []workload, error) {
	if ref == nil {
		return nil, nil, unreached("calls a URL, so the manifests do not show its server")
	}
	lacks := func(what string) error {
		if slices.ContainsFunc(m.in("", "", "Service"), func(o *object) bool { return o.GetName() == ref.Name }) || len(workloadsIn(m, "")) > 0 {
			return unreached(fmt.Sprintf("calls a Service in the namespace %s, but the manifests have objects that name no namespace: pass -n %[1]s", ref.Namespace))
		}
		return unreached(fmt.Sprintf("calls Service %s/%s, but the manifests have %s: pass all of them, as they are rendered for that namespace", ref.Namespace, ref.Name, what))
	}
	service := m.named("Service", ref.Namespace, ref.Name)
	if service == nil {
		return nil, nil, lacks("no such Service")
	}
	spec, err := decode[corev1.ServiceSpec](service, "spec")
	if err != nil {
		return nil, nil, err
	}
	workloads, err := selectedBy(m, ref, spec)
	if err == nil && len(workloads) == 0 {
		err = lacks("no Deployment, StatefulSet or DaemonSet that it selects")
	}
	return service, workloads, err
}

func workloadsIn(m manifests, namespace string) []*object {
	return m.in(namespace, "apps", "Deployment", "StatefulSet", "DaemonSet")
}

func selectedBy(m manifests, ref *target.Service, service corev1.ServiceSpec) (selected []workload, err error) {
	for _, o := range workloadsIn(m, ref.Namespace) {
		podLabels, err := decode[labels.Set](o, "spec", "template", "metadata", "labels")
		if err != nil {
			return nil, err
		}
		if len(service.Selector) == 0 || !labels.SelectorFromValidatedSet(service.Selector).Matches(podLabels) {
			continue
		}
		w := workload{object: o}
		if w.pod, err = decode[corev1.PodTemplateSpec](o, "spec", "template"); err != nil {
			return nil, err
		}
		if err := cmp.Or(
			checkName("its name", o.GetName(), validation.IsDNS1123Subdomain),
			checkName("its ServiceAccount", w.account(), validation.IsDNS1123Subdomain),
		); err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		selected = append(selected, w)
	}
	// A chart's selector often spans its components, of which one has the port.
	for _, port := range service.Ports {
		podPort := cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
		listening := slices.DeleteFunc(slices.Clone(selected), func(w workload) bool { return !w.declares(podPort) })
		if port.Port == ref.Port && len(listening) > 0 {
			return listening, nil
		}
	}
	return selected, nil
}

func (s *server) String() string { return s.workloads[0].String() }

func (s *server) serviceNames() (names []string) {
	for _, service := range s.services {
		names = append(names, service.GetName())
	}
	return names
}

// hosts are the names that the API server verifies.
func (s *server) hosts() (hosts []string) {
	for _, name := range s.serviceNames() {
		hosts = append(hosts, name+"."+s.namespace+".svc")
	}
	return hosts
}

func (s *server) accounts() (names []string) {
	for _, w := range s.workloads {
		names = appendNew(names, w.account())
	}
	return names
}

// isScaffold says whether kubebuilder made the manifests, whose files can then be named.
func (s *server) isScaffold() bool {
	w := s.workloads[0]
	return w.GetLabels()["app.kubernetes.io/managed-by"] == "kustomize" && strings.HasSuffix(w.GetName(), "controller-manager")
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

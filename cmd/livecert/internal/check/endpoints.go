package check

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A server is what an entry calls.
type server struct {
	host, port string
	// service is zero for a URL.
	service target.Service
	// http2 is offered to APIServices and loopback URLs, and to no other webhook.
	http2 bool
}

func serverOf(e entry) server {
	if e.Service != nil {
		return server{host: e.Host, port: strconv.Itoa(int(e.Service.Port)), service: *e.Service, http2: e.aggregated}
	}
	s := server{host: e.Host, port: "443", http2: trust.IsLoopback(e.Host)}
	if parsed, err := url.Parse(e.URL); err == nil {
		s.port = cmp.Or(parsed.Port(), s.port)
	}
	return s
}

func (s server) String() string { return net.JoinHostPort(s.host, s.port) }

// serviceName is how messages name the server's Service.
func (s server) serviceName() string {
	return "the Service " + s.service.Namespace + "/" + s.service.Name
}

// An endpoint is one handshake to make: where to, and for which name.
type endpoint struct {
	serverName    string
	http2         bool
	address, port string
	// pod is zero if the endpoint is not a pod.
	pod types.NamespacedName
	// inCluster is unset for a URL or an ExternalName.
	inCluster bool
}

func (e endpoint) String() string {
	switch {
	case e.pod.Name != "":
		return "pod/" + e.pod.Name
	case e.port == "":
		return e.address
	default:
		return net.JoinHostPort(e.address, e.port)
	}
}

// A resolution is a server's ready endpoints, and what is wrong on the way there.
type resolution struct {
	endpoints []endpoint
	findings  []finding
	notes     []string
	// routeFindings and routeNotes are about a route that only some API servers can
	// take. They do not apply to an APIService that is available.
	routeFindings []finding
	routeNotes    []string
	// wrongPlaceCure is the cure if an endpoint turns out not to be the webhook's.
	wrongPlaceCure string
}

func unresolved(f finding) resolution { return resolution{findings: []finding{f}} }

// resolve finds the endpoints at which the API server would reach s.
func (c *cluster) resolve(ctx context.Context, s server) resolution {
	if s.service == (target.Service{}) {
		return c.resolveExternal(s, s.host, "check that the URL has the webhook's host and port")
	}
	service, err := c.typed.CoreV1().Services(s.service.Namespace).Get(ctx, s.service.Name, metav1.GetOptions{})
	switch {
	case kubeclient.IsAbsence(err, s.service.Name):
		return unresolved(finding{
			Status:  problem,
			Cause:   "no-service",
			Problem: s.serviceName() + " does not exist",
			Cure:    "create it, or delete this entry if its operator was uninstalled",
		})
	case err != nil:
		return unresolved(notChecked(err, "check that kubectl can read "+s.serviceName()))
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		r := c.resolveExternal(s, service.Spec.ExternalName, "check that the externalName of "+s.serviceName()+" and the entry's port lead to the webhook")
		r.routeNotes = []string{"The Service is an ExternalName, which an API server with --enable-aggregator-routing refuses to call. Whether this one has that flag was not seen."}
		return r
	}
	for _, port := range service.Spec.Ports {
		if port.Port == s.service.Port && port.Protocol == corev1.ProtocolTCP {
			return c.resolvePort(ctx, s, service, port)
		}
	}
	return unresolved(finding{
		Status:  problem,
		Cause:   "no-port",
		Problem: fmt.Sprintf("%s has no TCP port %s", s.serviceName(), s.port),
		Cure:    "give the entry one of the Service's ports, not the pod's",
	})
}

// resolveExternal resolves a URL or an ExternalName, which are dialled from this machine.
func (c *cluster) resolveExternal(s server, host, wrongPlaceCure string) resolution {
	if trust.IsLoopback(host) && !c.onLoopback {
		return resolution{notes: []string{"It is local to the control plane, so its certificate was not seen."}}
	}
	r := resolution{
		endpoints:      []endpoint{{serverName: s.host, http2: s.http2, address: host, port: s.port}},
		wrongPlaceCure: wrongPlaceCure,
	}
	if trust.IsLoopback(host) {
		r.notes = []string{"It is local to the control plane, which was taken to be this machine, since the kubeconfig's server is on loopback."}
	}
	return r
}

func (c *cluster) resolvePort(ctx context.Context, s server, service *corev1.Service, port corev1.ServicePort) resolution {
	listed, err := c.listEndpoints(ctx, s, service, port)
	r := resolution{endpoints: listed.ready, wrongPlaceCure: selectorCure(s, service, port)}
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		r.routeNotes = []string{"The Service's internalTrafficPolicy is Local, so its cluster IP leads only to pods on the caller's node. Whether the API server's has one was not seen."}
	}
	switch {
	case err != nil:
		r.findings = []finding{notChecked(err, "check that kubectl can list the EndpointSlices of "+s.serviceName())}
	case len(listed.ready) == 0:
		r.findings = c.explainNoEndpoint(ctx, s, port, listed, r.wrongPlaceCure)
	case service.Spec.ClusterIP == corev1.ClusterIPNone:
		r.routeFindings = []finding{{
			Status:  unchecked,
			Cause:   "headless-service",
			Problem: s.serviceName() + " is headless, so only an API server with --enable-aggregator-routing can call it",
			Cure:    "give it a cluster IP",
		}}
	}
	return r
}

func selectorCure(s server, service *corev1.Service, port corev1.ServicePort) string {
	if len(service.Spec.Selector) == 0 {
		return "check that the EndpointSlices of " + s.serviceName() + " list only the webhook's addresses and port"
	}
	return fmt.Sprintf("check that the selector of %s (%s) matches only the webhook's pods, and that its targetPort (%s) is the webhook's port",
		s.serviceName(), labels.Set(service.Spec.Selector), port.TargetPort.String())
}

// listedEndpoints are what the EndpointSlices of a Service say about one of its ports.
type listedEndpoints struct {
	ready   []endpoint
	unready []endpoint
	// portless are the endpoints of the Service that do not have this port, as
	// happens if targetPort is a name that their containers lack.
	portless []endpoint
}

func (c *cluster) listEndpoints(ctx context.Context, s server, service *corev1.Service, port corev1.ServicePort) (listedEndpoints, error) {
	var listed listedEndpoints
	opts := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	err := command.EachItem(ctx, c.typed.DiscoveryV1().EndpointSlices(service.Namespace).List, opts, func(slice *discoveryv1.EndpointSlice) {
		// The API server calls a dual-stack Service by its first family.
		families := service.Spec.IPFamilies
		if len(families) == 0 || string(families[0]) == string(slice.AddressType) {
			listed.add(slice, port.Name, s)
		}
	})
	return listedEndpoints{ready: sortedOnce(listed.ready), unready: sortedOnce(listed.unready), portless: sortedOnce(listed.portless)}, err
}

func (l *listedEndpoints) add(slice *discoveryv1.EndpointSlice, portName string, s server) {
	var number string
	for _, port := range slice.Ports {
		if ptr.Deref(port.Name, "") == portName && port.Port != nil {
			number = strconv.Itoa(int(*port.Port))
		}
	}
	for _, listed := range slice.Endpoints {
		if len(listed.Addresses) == 0 {
			continue
		}
		e := endpoint{serverName: s.host, http2: s.http2, address: listed.Addresses[0], port: number, inCluster: true}
		if ref := listed.TargetRef; ref != nil && ref.Kind == "Pod" {
			e.pod = types.NamespacedName{Namespace: cmp.Or(ref.Namespace, slice.Namespace), Name: ref.Name}
		}
		switch {
		case number == "":
			l.portless = append(l.portless, e)
		case ptr.Deref(listed.Conditions.Ready, true):
			l.ready = append(l.ready, e)
		default:
			l.unready = append(l.unready, e)
		}
	}
}

// sortedOnce drops repeats, since an endpoint can be in two slices for a while.
func sortedOnce(endpoints []endpoint) []endpoint {
	slices.SortFunc(endpoints, func(a, b endpoint) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(endpoints)
}

// explainNoEndpoint names the pods that the Service selects and cannot use.
func (c *cluster) explainNoEndpoint(ctx context.Context, s server, port corev1.ServicePort, listed listedEndpoints, wrongPlaceCure string) []finding {
	consequence := s.serviceName() + " has no ready endpoint"
	var findings []finding
	if len(listed.unready) > 0 {
		f := finding{Status: problem, Cause: "no-endpoint", Problem: "not ready, so " + consequence, Endpoints: namesOf(listed.unready)}
		f.Cure, f.Command = c.howToAskWhyUnready(ctx, listed.unready[0])
		findings = append(findings, f)
	}
	if len(listed.portless) > 0 {
		findings = append(findings, finding{
			Status:    problem,
			Cause:     "no-endpoint",
			Problem:   fmt.Sprintf("no port %s there, so %s", trust.Quote(port.TargetPort.String()), consequence),
			Cure:      wrongPlaceCure,
			Endpoints: namesOf(listed.portless),
		})
	}
	if len(findings) == 0 {
		findings = append(findings, finding{
			Status:  problem,
			Cause:   "no-endpoint",
			Problem: s.serviceName() + " has no endpoint, ready or not",
			Cure:    "check that its selector matches the webhook's pods, and that those exist and have started",
		})
	}
	return findings
}

func namesOf(endpoints []endpoint) []string {
	var names []string
	for _, e := range endpoints {
		names = append(names, e.String())
	}
	return names
}

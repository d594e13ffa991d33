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
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A server is what an entry calls. For a URL, service is zero.
type server struct {
	host, port string
	service    target.Service
	// http2 is offered to APIServices and loopback URLs, and to no other webhook.
	http2 bool
}

func serverOf(e entry) server {
	if e.Service != nil {
		return server{e.Host, strconv.Itoa(int(e.Service.Port)), *e.Service, e.aggregated}
	}
	s := server{host: e.Host, port: "443", http2: trust.IsLoopback(e.Host)}
	if parsed, err := url.Parse(e.URL); err == nil {
		s.port = cmp.Or(parsed.Port(), s.port)
	}
	return s
}

func (s server) String() string { return net.JoinHostPort(s.host, s.port) }

// An endpoint is one handshake to make: where to, and for which name.
type endpoint struct {
	serverName    string
	http2         bool
	address, port string
	// pod is zero if the endpoint is none, and inCluster is unset for a URL or
	// an ExternalName.
	pod       types.NamespacedName
	inCluster bool
}

func (e endpoint) String() string {
	if e.pod.Name != "" {
		return "pod/" + e.pod.Name
	}
	return net.JoinHostPort(e.address, e.port)
}

// A resolution is a server's ready endpoints, and what is wrong on the way there.
type resolution struct {
	endpoints []endpoint
	findings  []finding
	notes     []string
	// These two are about a route that only some API servers can take.
	routeFindings []finding
	routeNotes    []string
	// redirect is the cure if an endpoint turns out to be the wrong one.
	redirect string
}

func unresolved(f finding) resolution { return resolution{findings: []finding{f}} }

func (c *cluster) resolve(ctx context.Context, s server) resolution {
	if s.service == (target.Service{}) {
		return c.outside(s, s.host, "check that the URL has the webhook's host and port")
	}
	name := "the Service " + s.service.Namespace + "/" + s.service.Name
	service, err := c.typed.CoreV1().Services(s.service.Namespace).Get(ctx, s.service.Name, metav1.GetOptions{})
	switch {
	case target.IsAbsence(err, s.service.Name):
		return unresolved(finding{
			Status: problem, Cause: "no-service", Problem: name + " does not exist",
			Cure: "create it, or delete this entry if its operator was uninstalled",
		})
	case err != nil:
		return unresolved(notChecked(err, "check that kubectl can read "+name))
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		r := c.outside(s, service.Spec.ExternalName, "check that the externalName of "+name+" and the entry's port lead to the webhook")
		r.routeNotes = []string{"The Service is an ExternalName, which an API server with --enable-aggregator-routing refuses to call. Whether this one has that flag was not seen."}
		return r
	}
	port := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == s.service.Port && p.Protocol == corev1.ProtocolTCP })
	if port < 0 {
		return unresolved(finding{
			Status: problem, Cause: "no-port", Problem: fmt.Sprintf("%s has no TCP port %s", name, s.port),
			Cure: "give the entry one of the Service's ports, not the pod's",
		})
	}

	r := resolution{redirect: redirectCure(name, service, service.Spec.Ports[port])}
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		r.routeNotes = []string{"The Service's internalTrafficPolicy is Local, so its cluster IP leads only to pods on the caller's node. Whether the API server's has one was not seen."}
	}
	opts := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	err = command.EachItem(ctx, c.typed.DiscoveryV1().EndpointSlices(service.Namespace).List, opts, func(slice *discoveryv1.EndpointSlice) {
		// The API server calls a dual-stack Service by its first family.
		if families := service.Spec.IPFamilies; len(families) == 0 || string(families[0]) == string(slice.AddressType) {
			r.endpoints = append(r.endpoints, readyEndpoints(slice, service.Spec.Ports[port].Name, s)...)
		}
	})
	// An endpoint can be in two slices for a while.
	slices.SortFunc(r.endpoints, func(a, b endpoint) int { return cmp.Compare(a.String(), b.String()) })
	r.endpoints = slices.Compact(r.endpoints)
	switch {
	case err != nil:
		r.findings = append(r.findings, notChecked(err, "check that kubectl can list the EndpointSlices of "+name))
	case len(r.endpoints) == 0:
		r.findings = append(r.findings, finding{
			Status: problem, Cause: "no-endpoint", Problem: name + " has no ready endpoint",
			Cure: "check that its selector and target port match pods, and why those are not ready",
		})
	case service.Spec.ClusterIP == corev1.ClusterIPNone:
		r.routeFindings = append(r.routeFindings, finding{
			Status: unchecked, Cause: "headless-service", Problem: name + " is headless, so only an API server with --enable-aggregator-routing can call it",
			Cure: "give it a cluster IP",
		})
	}
	return r
}

// outside resolves a URL or an ExternalName, which are dialled from here.
func (c *cluster) outside(s server, host, redirect string) resolution {
	r := resolution{endpoints: []endpoint{{serverName: s.host, http2: s.http2, address: host, port: s.port}}, redirect: redirect}
	switch {
	case !trust.IsLoopback(host):
	case c.onLoopback:
		r.notes = []string{"It is local to the control plane, which was taken to be this machine, since the kubeconfig's server is on loopback."}
	default:
		r.endpoints, r.notes = nil, []string{"It is local to the control plane, so its certificate was not seen."}
	}
	return r
}

func redirectCure(name string, service *corev1.Service, port corev1.ServicePort) string {
	if len(service.Spec.Selector) == 0 {
		return "check that the EndpointSlices of " + name + " list only the webhook's addresses and port"
	}
	return fmt.Sprintf("check that the selector of %s (%s) matches only the webhook's pods, and that its targetPort (%s) is the webhook's port",
		name, labels.Set(service.Spec.Selector), port.TargetPort.String())
}

func readyEndpoints(slice *discoveryv1.EndpointSlice, portName string, s server) (ready []endpoint) {
	i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
	for _, listed := range slice.Endpoints {
		if i < 0 || !ptr.Deref(listed.Conditions.Ready, true) || len(listed.Addresses) == 0 {
			continue
		}
		e := endpoint{serverName: s.host, http2: s.http2, address: listed.Addresses[0], port: strconv.Itoa(int(*slice.Ports[i].Port)), inCluster: true}
		if ref := listed.TargetRef; ref != nil && ref.Kind == "Pod" {
			e.pod = types.NamespacedName{Namespace: cmp.Or(ref.Namespace, slice.Namespace), Name: ref.Name}
		}
		ready = append(ready, e)
	}
	return ready
}

package check

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// meshProxies are the containers that Istio, Linkerd, Kuma, Consul and App Mesh inject.
var meshProxies = []string{"istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "envoy"}

// A location is what a pod's own object says about an endpoint.
type location struct {
	// place is the port and whose it is, such as `port 8443 (metrics) of deployment/shop`.
	place string
	// note says what a port-forward did not see.
	note string
}

// locate reads an endpoint's pod. It only adds detail, so that no verdict depends
// on the right to read pods.
func (c *cluster) locate(ctx context.Context, e endpoint) location {
	at := location{place: "port " + e.port}
	if e.pod.Name == "" {
		return at
	}
	pod, err := c.typed.CoreV1().Pods(e.pod.Namespace).Get(ctx, e.pod.Name, metav1.GetOptions{})
	if err != nil {
		if !c.direct {
			at.note = "A pod could not be read, so a service mesh in front of it would go unnoticed."
		}
		return at
	}
	// A native sidecar is an init container.
	containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
	if name := portName(containers, e.port); name != "" {
		at.place += " (" + name + ")"
	}
	at.place += " of " + ownerOf(pod)
	if proxy := meshProxy(pod, containers); proxy != "" && !c.direct {
		at.note = fmt.Sprintf("Port-forward bypasses %s, so whether the mesh lets the API server through to port %s was not seen.", proxy, e.port)
	}
	return at
}

func portName(containers []corev1.Container, number string) string {
	for _, container := range containers {
		for _, port := range container.Ports {
			if port.Name != "" && strconv.Itoa(int(port.ContainerPort)) == number {
				return port.Name
			}
		}
	}
	return ""
}

func ownerOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return "a pod with no owner"
	}
	// A Deployment names its ReplicaSets after itself and the pod template's hash,
	// so finding it takes no right to read them.
	deployment, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if hashed && owner.Kind == "ReplicaSet" {
		return "deployment/" + deployment
	}
	return strings.ToLower(owner.Kind) + "/" + owner.Name
}

// meshProxy describes the proxy in front of a pod, or is empty if it has none.
func meshProxy(pod *corev1.Pod, containers []corev1.Container) string {
	for _, container := range containers {
		if slices.Contains(meshProxies, container.Name) {
			return "the sidecar " + container.Name
		}
	}
	if pod.Annotations["ambient.istio.io/redirection"] == "enabled" {
		return "Istio's ambient proxy"
	}
	return ""
}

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

// locate only adds detail, so no verdict depends on the right to read pods.
func (c *cluster) locate(ctx context.Context, e endpoint) location {
	at := location{place: "port " + e.port}
	if e.pod.Name == "" {
		return at
	}
	pod, err := c.typed.CoreV1().Pods(e.pod.Namespace).Get(ctx, e.pod.Name, metav1.GetOptions{})
	if err != nil {
		at.note = "A pod could not be read, so a service mesh in front of it would go unnoticed."
	} else {
		containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
		at.place += portName(containers, e.port) + " of " + ownerOf(pod)
		if proxy := meshProxy(pod, containers); proxy != "" {
			at.note = fmt.Sprintf("Port-forward bypasses %s, so whether the mesh lets the API server through to port %s was not seen.", proxy, e.port)
		}
	}
	if c.direct {
		at.note = ""
	}
	return at
}

func portName(containers []corev1.Container, number string) string {
	for _, container := range containers {
		for _, port := range container.Ports {
			if port.Name != "" && strconv.Itoa(int(port.ContainerPort)) == number {
				return " (" + port.Name + ")"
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
	// A Deployment names its ReplicaSets so, which spares a right to read them.
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && owner.Kind == "ReplicaSet" {
		return "deployment/" + name
	}
	return strings.ToLower(owner.Kind) + "/" + owner.Name
}

func meshProxy(pod *corev1.Pod, containers []corev1.Container) string {
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return slices.Contains(meshProxies, c.Name) }); i >= 0 {
		return "the sidecar " + containers[i].Name
	}
	if pod.Annotations["ambient.istio.io/redirection"] == "enabled" {
		return "Istio's ambient proxy"
	}
	return ""
}

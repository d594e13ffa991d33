package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// shellSafe matches text that means itself to a shell. The user will paste the
// command, and its parts come from objects that others may have written.
var shellSafe = regexp.MustCompile(`^[\w/][\w/.:-]*$`)

// howToAskWhyUnready returns a cure, and the command that asks a pod why it is
// not ready. The API server's proxy spares the pod's image a curl.
func (c *cluster) howToAskWhyUnready(ctx context.Context, e endpoint) (cure, command string) {
	const general = "find out why, and mend that"
	if !shellSafe.MatchString(e.pod.Name) || !shellSafe.MatchString(e.pod.Namespace) {
		return general, ""
	}
	describe := fmt.Sprintf("kubectl describe pod %s -n %s", e.pod.Name, e.pod.Namespace)
	pod, err := c.typed.CoreV1().Pods(e.pod.Namespace).Get(ctx, e.pod.Name, metav1.GetOptions{})
	if err != nil {
		return general, describe
	}
	path := failingProbePath(pod)
	if !shellSafe.MatchString(path) {
		return general, describe
	}
	return "ask a pod's readiness probe why; if the reason is withheld, add /NAME of the failed check to the path", "kubectl get --raw " + path
}

// failingProbePath returns the API server's path to the HTTP readiness probe of a
// container that runs and is not ready. It is empty if the pod has no such probe.
func failingProbePath(pod *corev1.Pod) string {
	for _, container := range pod.Spec.Containers {
		isUnready := slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
			return status.Name == container.Name && status.State.Running != nil && !status.Ready
		})
		if !isUnready || container.ReadinessProbe == nil || container.ReadinessProbe.HTTPGet == nil {
			continue
		}
		probe := container.ReadinessProbe.HTTPGet
		port := portNumber(container, probe.Port)
		if port == 0 {
			continue
		}
		address := fmt.Sprintf("%s:%d", pod.Name, port)
		if probe.Scheme == corev1.URISchemeHTTPS {
			address = "https:" + address
		}
		return fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/proxy/%s", pod.Namespace, address, strings.TrimPrefix(probe.Path, "/"))
	}
	return ""
}

// portNumber resolves a port's name, which the API server's proxy does not. It
// returns 0 if the container has no port of that name.
func portNumber(container corev1.Container, port intstr.IntOrString) int32 {
	for _, declared := range container.Ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			return declared.ContainerPort
		}
	}
	return port.IntVal
}

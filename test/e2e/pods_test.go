package e2e_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// pods includes those that are ending. It works after an interrupt too.
func (o *operator) pods() []corev1.Pod {
	o.t.Helper()
	var pods corev1.PodList
	require.NoError(o.t, cluster.Client.List(context.WithoutCancel(ctx), &pods, client.InNamespace(o.name)))
	return pods.Items
}

func (o *operator) podNames() []string {
	o.t.Helper()
	var names []string
	for _, pod := range o.pods() {
		names = append(names, pod.Name)
	}
	require.NotEmpty(o.t, names)
	return names
}

func (o *operator) pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: name}}
}

// startRollout does what kubectl rollout restart does.
func (o *operator) startRollout() {
	o.t.Helper()
	o.inspectPods()
	patch := fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {"rollout": %q}}}}}`, rand.Text())
	require.NoError(o.t, cluster.Client.Patch(ctx, find[*appsv1.Deployment](o), client.RawPatch(types.MergePatchType, patch)))
}

// awaitRollout waits until all replicas are new and ready, and the old pods are gone.
func (o *operator) awaitRollout() {
	o.t.Helper()
	await(o.t, "the rollout", func() error {
		var deployment appsv1.Deployment
		if err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(find[*appsv1.Deployment](o)), &deployment); err != nil {
			return err
		}
		status := deployment.Status
		if status.ObservedGeneration < deployment.Generation {
			return fmt.Errorf("generation %d has not been seen", deployment.Generation)
		}
		pods := len(o.pods())
		if pods != replicas || status.UpdatedReplicas != replicas || status.ReadyReplicas != replicas {
			return fmt.Errorf("of %d pods, %d are new and %d are ready", pods, status.UpdatedReplicas, status.ReadyReplicas)
		}
		return nil
	})
}

// replacePod deletes a pod, and waits for its successor.
func (o *operator) replacePod(name string) {
	o.t.Helper()
	remove(o.t, o.pod(name))
	o.awaitRollout()
}

// deliver stores leaf, and returns once the kubelet has put it into every pod's
// volume. A change of a pod's annotations has that done in seconds.
func (o *operator) deliver(ca, leaf *testcerts.Cert) {
	o.t.Helper()
	o.store(ca, leaf)
	await(o.t, "the kubelet to update the volumes", func() error {
		var behind []string
		for _, pod := range o.podNames() {
			mounted, err := cluster.Clientset.CoreV1().Pods(o.name).ProxyGet("https", pod, "9443", "mounted", nil).DoRaw(ctx)
			if err != nil {
				return err
			}
			if bytes.Equal(mounted, leaf.CertPEM()) {
				continue
			}
			behind = append(behind, pod)
			patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"refresh": %q}}}`, rand.Text())
			if err := cluster.Client.Patch(ctx, o.pod(pod), client.RawPatch(types.MergePatchType, patch)); err != nil {
				return err
			}
		}
		if len(behind) > 0 {
			return fmt.Errorf("the pods %q still have other files", behind)
		}
		return nil
	})
}

func (o *operator) log(pod string) (string, error) {
	log, err := cluster.Clientset.CoreV1().Pods(o.name).GetLogs(pod, &corev1.PodLogOptions{}).DoRaw(context.WithoutCancel(ctx))
	return string(log), err
}

// awaitLogged waits until every pod has logged text.
func (o *operator) awaitLogged(text string) {
	o.t.Helper()
	await(o.t, "each pod to log "+text, func() error {
		for _, pod := range o.podNames() {
			log, err := o.log(pod)
			if err != nil {
				return err
			}
			if !strings.Contains(log, text) {
				return fmt.Errorf("pod %s has not", pod)
			}
		}
		return nil
	})
}

// inspectPods checks what holds in every scenario, and shows the logs of one
// that has failed. It runs before each rollout too, since a log goes with its pod.
func (o *operator) inspectPods() {
	o.t.Helper()
	for _, pod := range o.pods() {
		for _, container := range pod.Status.ContainerStatuses {
			assert.Zero(o.t, container.RestartCount, "pod %s was restarted: %s", pod.Name, &container.LastTerminationState)
		}
		log, err := o.log(pod.Name)
		if err != nil {
			o.t.Errorf("pod %s has no log: %v; its conditions are %v", pod.Name, err, pod.Status.Conditions)
			continue
		}
		if strings.Contains(log, "PRIVATE KEY") {
			o.t.Errorf("pod %s logged a key", pod.Name)
			continue // Its log must not be shown.
		}
		if strings.Contains(log, "was the provider started?") {
			o.t.Errorf("pod %s took an early probe for a mistake", pod.Name)
		}
		if o.t.Failed() {
			lines := strings.Split(log, "\n")
			o.t.Logf("The log of pod %s ends with:\n%s", pod.Name, strings.Join(lines[max(0, len(lines)-20):], "\n"))
		}
	}
}

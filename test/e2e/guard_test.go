package e2e_test

import (
	"fmt"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// newInjector returns an operator for Guard with Inject around a volume. Of the
// rotator's rights, it has only those to the webhook configuration.
func newInjector(t *testing.T) *operator {
	t.Helper()
	o := newOperator(t, server, "rbac-rotator.yaml")
	drop[*rbacv1.Role](o)
	drop[*rbacv1.RoleBinding](o)
	o.mountSecret()
	o.issue(testcerts.NewCA("first"))
	return o
}

// Nothing hurries the kubelet here, so the pods get each CA at different times.
func TestInject(t *testing.T) {
	scenario(t)
	o := newInjector(t)
	o.install("--cert-source=inject", "--target="+o.name, shortOverlap)
	load := o.startLoad()

	load.awaitServed(o.issue(testcerts.NewCA("second")))
	load.noneFailed("a new CA, with the kubelet's lag")

	// New pods start with the third CA, while the old ones still have the second.
	leaf := o.issue(testcerts.NewCA("third"))
	o.startRollout()
	o.awaitRollout()
	load.awaitServed(leaf)
	load.noneFailed("a new CA, with a rollout")

	await(t, "the old CAs to go", func() error {
		if trusted := subjects(o.bundle()...); !slices.Equal(trusted, []string{"third"}) {
			return fmt.Errorf("the bundle holds %q", trusted)
		}
		return nil
	})
	load.noneFailed("the removal of the old CAs")
}

// Deleting a configuration is the usual way out of a stuck webhook. The
// server's other webhook must go on working, in new pods too.
func TestDeletedConfiguration(t *testing.T) {
	scenario(t)
	for source, prepare := range map[string]func(*testing.T) *operator{
		"inject":  newInjector,
		"rotator": func(t *testing.T) *operator { return newOperator(t, server, "rbac-rotator.yaml") },
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			o := prepare(t)
			other := find[*admissionv1.ValidatingWebhookConfiguration](o).DeepCopy()
			other.Name += "-other"
			other.Webhooks[0].Rules[0].Resources = []string{"podtemplates"}
			o.objects = append(o.objects, other)
			rule := &find[*rbacv1.ClusterRole](o).Rules[0]
			rule.ResourceNames = append(rule.ResourceNames, other.Name)
			o.install("--cert-source="+source, "--target="+o.name, "--target="+other.Name)
			load := o.startLoad()

			remove(t, other)
			o.startRollout()
			o.awaitRollout()
			o.awaitLogged(other.Name)
			load.noneFailed("a rollout after the deletion")
		})
	}
}

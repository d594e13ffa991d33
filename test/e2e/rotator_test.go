package e2e_test

import (
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
)

// shortOverlap replaces the default of an hour, where a scenario waits for a CA to go.
const shortOverlap = "--overlap=30s"

// rotate runs livecert rotate --wait, and checks that the bundle of each
// operator is then left with one CA, which is new.
func rotate(t *testing.T, flags []string, issuer *operator, others ...*operator) {
	t.Helper()
	old := issuer.stored("ca.crt")
	_, code := livecert(t, append([]string{"rotate", secretName, "-n", issuer.name, "--wait"}, flags...)...)
	require.Zero(t, code, "the exit code of rotate")
	current := issuer.stored("ca.crt")
	assert.False(t, current.Equal(old), "the Secret still has the old CA")
	for _, o := range append(others, issuer) {
		assert.Equal(t, subjects(current), subjects(o.bundle()...), "the bundle of %s", o.name)
	}
}

func subjects(cas ...*x509.Certificate) []string {
	var names []string
	for _, ca := range cas {
		names = append(names, ca.Subject.CommonName)
	}
	return names
}

// This is the example with its own arguments, and so with the default waits.
func TestRotatorInstall(t *testing.T) {
	scenario(t)
	o := newOperator(t, example, "rbac-rotator.yaml")
	o.install()
	load := o.startLoad()
	load.noneFailed("an install from nothing")

	o.startRollout()
	o.awaitRollout()
	load.noneFailed("a rollout")

	rotate(t, []string{"--emergency"}, o)
	load.noneFailed("an emergency rotation")
}

func TestRotatorRollout(t *testing.T) {
	scenario(t)
	o := newOperator(t, server, "rbac-rotator.yaml")
	o.install("--cert-source=rotator", "--target="+o.name, shortOverlap)
	load := o.startLoad()

	o.startRollout()
	rotate(t, nil, o)
	o.awaitRollout()
	load.awaitServed(o.stored("tls.crt"))
	load.noneFailed("rotate --wait during a rollout")
}

// The workload hears of the emergency only when the kubelet updates its volume,
// and nothing hurries the kubelet.
func TestRotatorExtraSecret(t *testing.T) {
	scenario(t)
	issuer := newOperator(t, server, "rbac-rotator.yaml")
	workload := newOperator(t, server, "rbac-rotator.yaml")
	// The rights to the workload's Secret and webhook configuration go to the issuer.
	find[*rbacv1.RoleBinding](workload).Subjects[0].Namespace = issuer.name
	find[*rbacv1.ClusterRoleBinding](workload).Subjects[0].Namespace = issuer.name
	workload.installAllButPods()
	issuer.install("--cert-source=rotator", "--target="+issuer.name, "--target="+workload.name, "--extra-namespace="+workload.name)
	issuerLoad := issuer.startLoad()
	// The pods come after their Secret, since the kubelet backs off while it is missing.
	workload.mountSecret()
	workload.install("--cert-source=drop-in")
	workloadLoad := workload.startLoad()

	rotate(t, []string{"--emergency"}, issuer, workload)
	issuerLoad.awaitServed(issuer.stored("tls.crt"))
	workloadLoad.awaitServed(workload.stored("tls.crt"))
	issuerLoad.noneFailed("an emergency: the rotator's pods")
	workloadLoad.noneFailed("an emergency: pods that mount the extra Secret")
}

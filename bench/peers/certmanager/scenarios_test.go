package certmanager_test

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/rotator"
)

// outage is how long a fault is left alone. It outlasts Guard's default Settle.
const outage = 15 * time.Second

func TestFailedAdmissions(t *testing.T) {
	cluster := clusterWithCRDs(t)
	start(t, "controller", cluster.Config)
	stopCainjector := start(t, "cainjector", cluster.Config)
	withoutCainjector := func(do func()) {
		stopCainjector()
		defer func() { stopCainjector = start(t, "cainjector", cluster.Config) }()
		do()
	}

	table := "| Failed admissions | Guard | Upstream |\n|---|---|---|\n"
	for _, scenario := range []struct {
		name string
		run  func(*operator)
		// upstreamFails, if set, shows that the fault was one.
		upstreamFails string
	}{
		{name: "SelfSigned, renewed on schedule", run: onSchedule},
		{name: "SelfSigned, renewed by force, Always", run: byForce("Always")},
		{name: "SelfSigned, renewed by force, Never", run: byForce("Never")},
		{name: "The CA of a CA issuer renewed, Always", run: caRenewed("Always")},
		{name: "The CA of a CA issuer renewed, Never", run: caRenewed("Never")},
		{name: "The Secret deleted", run: secretDeleted},
		{name: "A typo in dnsNames", run: typo, upstreamFails: "certificate is valid for"},
		{name: "A renewal while cainjector is stopped", run: cainjectorStopped(withoutCainjector), upstreamFails: "unknown authority"},
		{name: "The hand-over to the rotator", run: handOver},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			o := newOperator(t, cluster)
			scenario.run(o)
			ours, ourFailures := o.finish(o.guard)
			theirs, theirFailures := o.finish(o.upstream)
			table += fmt.Sprintf("| %s | %s | %s |\n", scenario.name, ours, theirs)
			assert.Empty(t, ourFailures)
			if scenario.upstreamFails != "" {
				require.NotEmpty(t, theirFailures)
				assert.ErrorContains(t, theirFailures[0], scenario.upstreamFails)
			}
		})
	}
	t.Log("\n" + table)
}

func onSchedule(o *operator) {
	o.scaffold("duration: 1h, renewBefore: 59m40s")
	for range 3 {
		o.awaitInService(o.reissued(secretName, func() {}))
	}
	// Or it would go on renewing beside the other scenarios.
	require.NoError(o.t, o.cluster.Client.Delete(o.t.Context(), o.certificate(servingCert)))
}

func rotationPolicy(policy string) string { return "privateKey: {rotationPolicy: " + policy + "}" }

// renewed forces a renewal, and requires that it followed the policy.
func (o *operator) renewed(certificate, secret, policy string) *x509.Certificate {
	previous := o.leaf(secret)
	next := o.reissued(secret, func() { o.renew(certificate) })
	require.Equal(o.t, policy == "Never", bytes.Equal(previous.RawSubjectPublicKeyInfo, next.RawSubjectPublicKeyInfo), "whether the key was kept")
	return next
}

func byForce(policy string) func(*operator) {
	return func(o *operator) {
		o.scaffold(rotationPolicy(policy))
		o.awaitInService(o.renewed(servingCert, secretName, policy))
		// The second overtakes the first before that has settled.
		o.renewed(servingCert, secretName, policy)
		o.awaitInService(o.renewed(servingCert, secretName, policy))
	}
}

func caRenewed(policy string) func(*operator) {
	return func(o *operator) {
		o.underCA(rotationPolicy(policy))
		o.awaitInService(o.renewed(servingCert, secretName, policy))
		o.renewed(ca, ca, policy)
		// cert-manager passes a new CA on only with the next certificate, and signs from a cache.
		for range 3 {
			o.awaitInService(o.renewed(servingCert, secretName, policy))
			if bytes.Equal(o.secret(secretName).Data["ca.crt"], o.secret(ca).Data["tls.crt"]) {
				return
			}
		}
		o.t.Fatal("the new CA signed nothing")
	}
}

func secretDeleted(o *operator) {
	o.scaffold("")
	for range 2 {
		o.awaitInService(o.reissued(secretName, func() { require.NoError(o.t, o.cluster.Client.Delete(o.t.Context(), o.secret(secretName))) }))
	}
}

// endure leaves a certificate that the API server refuses in the Secret for a while.
func (o *operator) endure(cause func()) {
	good := o.leaf(secretName)
	refused := o.reissued(secretName, cause)
	rig.Await(o.t, func(context.Context) error { return o.serves(o.upstream, refused) })
	time.Sleep(outage)
	for _, p := range o.guard.pods {
		assert.True(o.t, o.served(p).Equal(good), "Guard gave up the certificate that works")
		assert.NotEmpty(o.t, p.certs.Snapshot().Warnings, "Guard did not say that it holds one back")
	}
}

func typo(o *operator) {
	o.scaffold("")
	o.endure(func() { o.applyServingCert(selfSigned, strings.Replace(o.host(), "service", "servcie", 1), "") })
	o.awaitInService(o.reissued(secretName, func() { o.applyServingCert(selfSigned, o.host(), "") }))
}

func cainjectorStopped(withoutCainjector func(func())) func(*operator) {
	return func(o *operator) {
		o.scaffold("")
		withoutCainjector(func() { o.endure(func() { o.renew(servingCert) }) })
		o.awaitInService(o.leaf(secretName))
	}
}

// handOver follows "From cert-manager" in docs/migrate.md, with
// cert-manager running throughout. Upstream's pods stay on their mounts.
func handOver(o *operator) {
	o.scaffold("")
	for range replicas {
		certs, err := rotator.New(o.cluster.Config, rotator.Options{
			Secret:  types.NamespacedName{Namespace: o.namespace, Name: secretName},
			Service: types.NamespacedName{Name: service},
			Targets: []cabundle.Target{cabundle.ValidatingWebhook(o.guard.config.Name), cabundle.ValidatingWebhook(o.upstream.config.Name)},
			Overlap: outage,
		})
		require.NoError(o.t, err)
		o.addPod(o.guard, certs)
		o.guard.pods[0].stop()
		o.guard.pods = o.guard.pods[1:]
	}

	issued := o.reissued(secretName, func() {
		for _, d := range o.deployments() {
			o.removeAnnotation(d.config.DeepCopy(), injectAnnotation)
		}
		certificate := o.certificate(servingCert)
		require.NoError(o.t, o.cluster.Client.Delete(o.t.Context(), certificate, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
		o.patch(certificate, `{"metadata":{"finalizers":null}}`) // No garbage collector runs here.
		o.removeAnnotation(o.secret(secretName), "cert-manager.io/certificate-name")
	})
	o.awaitInService(issued)
	require.Contains(o.t, o.secret(secretName).Data, "ca.key", "it was not the rotator that issued it")
}

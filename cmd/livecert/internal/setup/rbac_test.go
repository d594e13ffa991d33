package setup

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	secretprovider "github.com/livecert/livecert/provider/secret"
	rotatorprovider "github.com/livecert/livecert/rotator"
)

func TestProvidersWorkUnderThePrintedRightsAndGetNoMore(t *testing.T) {
	const secretName = "shop-webhook-tls"
	for name, c := range map[string]struct {
		mode    mode
		shipped string
		rights  []string
	}{
		"guard":   {guard, "", []string{"list secrets/" + secretName, "watch secrets/" + secretName, "list hooks", "watch hooks"}},
		"inject":  {inject, "", []string{"list secrets/" + secretName, "watch secrets/" + secretName, "get hooks", "list hooks", "watch hooks", "patch hooks"}},
		"rotator": {rotator, "", append(rotatorRights(secretName), "create secrets")},
		"shipped": {rotator, secretManifest(secretName, ""), rotatorRights(secretName)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, ctx := suite.Cluster(t), t.Context()
			ns, err := cluster.Namespace(ctx)
			require.NoError(t, err)
			manifests, _, _ := strings.Cut(sample(t, "chart", "namespace: shop", "namespace: "+ns, "name: shop\nwebhooks", "name: "+ns+"\nwebhooks"), "apiVersion: apiregistration")
			_, err = cluster.Apply(ctx, []byte(pipe(t, manifests+c.shipped, fmt.Sprintf("--mode %s -n %s -o yaml", c.mode, ns)).stdout))
			require.NoError(t, err)

			ca := testcerts.NewCA("issuer")
			leaf := ca.Leaf("hooks." + ns + ".svc")
			secret, bundle := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: secretName}}, []byte(nil)
			if c.mode != rotator {
				secret.Data = map[string][]byte{"tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM(), "ca.crt": testcerts.Bundle(ca)}
			}
			if c.mode != rotator || c.shipped != "" {
				require.NoError(t, cluster.Client.Create(ctx, secret))
			}
			if c.mode == guard {
				bundle = testcerts.Bundle(ca)
			}
			require.NoError(t, cluster.Client.Create(ctx, testcluster.ValidatingWebhook(ns, "hooks", 443, bundle)))
			require.NoError(t, cluster.Client.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "server"}}))
			account, err := cluster.ServiceAccount(ctx, ns, "server")
			require.NoError(t, err)
			requireRights(t, account, ns, c.rights)

			certs := newProvider(t, c.mode, account, types.NamespacedName{Namespace: ns, Name: secretName})
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			running.Go(func() { _ = certs.Start(ctx) })
			require.NoError(t, testcluster.Await(ctx, func(context.Context) error {
				s := certs.Snapshot()
				if len(s.Warnings) > 0 {
					return fmt.Errorf("it warns: %q", s.Warnings)
				}
				return errors.Join(certs.Ready(nil), s.LoadErr, s.WatchErr)
			}))
		})
	}
}

func rotatorRights(secret string) []string {
	return []string{
		"get secrets/" + secret, "list secrets/" + secret, "watch secrets/" + secret, "update secrets/" + secret,
		"create events", "patch events", "get hooks", "list hooks", "watch hooks", "patch hooks",
	}
}

// requireRights asks the API server for all that account may do, beyond what everyone may.
func requireRights(t *testing.T, account *rest.Config, ns string, want []string) {
	t.Helper()
	client, err := kubernetes.NewForConfig(account)
	require.NoError(t, err)
	var have []string
	require.NoError(t, testcluster.Await(t.Context(), func(ctx context.Context) error {
		review, err := client.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx,
			&authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: ns}}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		have = nil
		for _, rule := range review.Status.ResourceRules {
			object := strings.Join(append(rule.Resources, rule.ResourceNames...), "/")
			for _, verb := range rule.Verbs {
				if !strings.HasPrefix(object, "selfsubject") && object != "clustertrustbundles" {
					have = append(have, verb+" "+strings.Replace(object, "validatingwebhookconfigurations/"+ns, "hooks", 1))
				}
			}
		}
		if len(have) < len(want) {
			return fmt.Errorf("it may only %q", have)
		}
		return nil
	}))
	require.ElementsMatch(t, want, have)
}

func newProvider(t *testing.T, mode mode, account *rest.Config, secret types.NamespacedName) (certs provider.CertificateProvider) {
	t.Helper()
	targets, log := []cabundle.Target{cabundle.ValidatingWebhook(secret.Namespace)}, testr.New(t)
	var err error
	if mode == rotator {
		certs, err = rotatorprovider.New(account, rotatorprovider.Options{Secret: secret, Service: types.NamespacedName{Name: "hooks"}, Targets: targets, Logger: log})
	} else if certs, err = secretprovider.New(account, secretprovider.Options{Namespace: secret.Namespace, Names: []string{secret.Name}, Logger: log}); err == nil {
		certs, err = cabundle.Guard(account, certs, cabundle.GuardOptions{Targets: targets, Inject: mode == inject, Settle: time.Second, Logger: log})
	}
	require.NoError(t, err)
	return certs
}

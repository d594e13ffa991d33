package check

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

func (s *scene) group() string { return s.namespace + ".example.com" }

func (s *scene) rest() rest.Interface { return s.Clientset.Discovery().RESTClient() }

func (s *scene) crdPath() string {
	return "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/orders." + s.group()
}

func (s *scene) awaitCondition(path, name string, reached func(metav1.Condition) bool) {
	s.t.Helper()
	require.NoError(s.t, testcluster.Await(s.t.Context(), func(ctx context.Context) error {
		raw, err := s.rest().Get().AbsPath(path).DoRaw(ctx)
		if err != nil {
			return err
		}
		var object unstructured.Unstructured
		if err := json.Unmarshal(raw, &object.Object); err != nil {
			return err
		}
		conditions, err := conditionsOf(&object)
		if err != nil {
			return err
		}
		if found := meta.FindStatusCondition(conditions, name); found == nil || !reached(*found) {
			return fmt.Errorf("it is %v", found)
		}
		return nil
	}))
}

// installCRD stores the first version. It returns the argument that names the CRD.
func (s *scene) installCRD(bundle []byte, versions ...string) string {
	var specs []string
	for i, version := range versions {
		specs = append(specs, fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object}}}", version, i == 0))
	}
	s.createYAML(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: orders.%[1]s}
spec:
  group: %[1]s
  scope: Cluster
  names: {plural: orders, kind: Order}
  versions: [%s]
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: %s, name: hooks}, caBundle: %q}}`,
		s.group(), strings.Join(specs, ", "), s.namespace, base64.StdEncoding.EncodeToString(bundle))
	s.awaitCondition(s.crdPath(), "Established", func(c metav1.Condition) bool {
		return c.Status == metav1.ConditionTrue || c.Reason == "InvalidCABundle"
	})
	return "crd/orders." + s.group()
}

// installAPIService waits for the API server's probe. It returns the argument that names the object.
func (s *scene) installAPIService(trust string, available metav1.ConditionStatus) string {
	s.createYAML(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.api.%[1]s}
spec: {group: api.%[1]s, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: %s, name: hooks}, %s}`, s.group(), s.namespace, trust)
	s.awaitCondition("/apis/apiregistration.k8s.io/v1/apiservices/v1.api."+s.group(), "Available", func(c metav1.Condition) bool { return c.Status == available })
	return "apiservice/v1.api." + s.group()
}

func (s *scene) caBundleField() string {
	return "caBundle: " + base64.StdEncoding.EncodeToString(s.ca.CertPEM())
}

// awaitOutcome waits, since the API server's caches lag, until call passes or
// fails with refusal, and requires the exit code that goes with that.
func (s *scene) awaitOutcome(code int, refusal string, call func(context.Context) error) {
	s.t.Helper()
	require.NoError(s.t, testcluster.Await(s.t.Context(), func(ctx context.Context) error {
		err := call(ctx)
		switch {
		case refusal == "":
			return err
		case err == nil:
			return fmt.Errorf("it passed, in place of %q", refusal)
		case strings.Contains(err.Error(), refusal):
			return nil
		}
		return err
	}))
	if refusal == "" {
		require.Equal(s.t, command.ExitOK, code)
	} else {
		require.Equal(s.t, command.ExitProblem, code)
	}
}

// verdict returns the causes, the table with single spaces, and the exit code.
func verdict(t *testing.T, args ...string) (found []string, text string, code int) {
	t.Helper()
	r, code := checkJSON(t, args...)
	table := check(t, args...).stdout
	requireFits(t, table)
	return causes(r), strings.Join(strings.Fields(table), " "), code
}

func TestVerdictAgreesWithTheAggregator(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		plant                 func(*scene)
		insecure, unavailable bool
		want                  []string
		says, refusal         string
	}{
		"healthy":     {plant: (*scene).serveGood, says: "ok closed 1/1 23h"},
		"HTTP/2 only": {plant: (*scene).serveOnlyHTTP2},
		"other CA": {
			plant: func(s *scene) { s.serve(testcerts.NewCA("other").Leaf(s.host)) },
			want:  []string{"problem unknown-authority"}, refusal: "unable to handle",
		},
		"only the API server's route is blocked": {
			plant: func(s *scene) { s.serveGood(); s.ready = nil }, unavailable: true,
			want: []string{"problem unavailable"}, says: "(FailedDiscoveryCheck: failing or missing response from", refusal: "unable to handle",
		},
		"insecure": {
			plant:    func(s *scene) { s.serve(testcerts.NewCA("a").Leaf("a"), testcerts.NewCA("b").Leaf("b")) },
			insecure: true, want: []string{"warning not-verified"}, says: "warning closed 2/2 - apiservice",
		},
		"insecure with no Service": {
			plant: func(s *scene) { s.service = nil }, insecure: true, unavailable: true,
			want: []string{"problem unavailable", "problem no-service", "warning not-verified"}, says: "is not present", refusal: "unable to handle",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			test.plant(s)
			// The webhook calls the same server, through the aggregator and with no bundle.
			path := "/apis/api." + s.group() + "/v1/reviews"
			*s.clientConfig() = admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "kubernetes", Path: &path}}
			args := s.install()
			trust, available := s.caBundleField(), metav1.ConditionTrue
			if test.insecure {
				trust = "insecureSkipTLSVerify: true"
			}
			if test.unavailable {
				available = metav1.ConditionFalse
			}
			apiService := s.installAPIService(trust, available)

			found, text, code := verdict(t, args[0], args[1], apiService)
			assert.Equal(t, test.want, found)
			assert.Contains(t, text, test.says)
			s.awaitOutcome(code, test.refusal, func(ctx context.Context) error {
				if body, err := s.rest().Get().AbsPath(path).MaxRetries(0).DoRaw(ctx); err != nil {
					return fmt.Errorf("%w: %s", err, body)
				}
				return nil
			})

			found, text, code = verdict(t, append(args, "-n", s.namespace)...)
			assert.Equal(t, test.want, found)
			assert.Contains(t, text, "It is called through "+apiService)
			s.awaitOutcome(code, test.refusal, func(ctx context.Context) error { return s.Admit(ctx, s.namespace) })
		})
	}
}

func TestWebhookThatCallsTheAPIServer(t *testing.T) {
	t.Parallel()
	install := func(config admissionv1.WebhookClientConfig) (*scene, []string) {
		s := newScene(t)
		*s.clientConfig() = config
		return s, s.install()
	}
	at := func(path string) admissionv1.WebhookClientConfig {
		return admissionv1.WebhookClientConfig{CABundle: []byte("junk"), Service: &admissionv1.ServiceReference{Namespace: "default", Name: "kubernetes", Path: &path}}
	}
	s, args := install(at("/apis/gone.example.com/v1/reviews"))
	found, _, code := verdict(t, args...)
	require.Equal(t, []string{"problem no-apiservice"}, found)
	s.awaitOutcome(code, "could not find the requested resource", func(ctx context.Context) error { return s.Admit(ctx, s.namespace) })

	for _, path := range []string{"/apis/apps/v1/deployments", "/api/v1/namespaces/shop/services/hooks/proxy"} {
		_, args = install(at(path))
		found, text, _ := verdict(t, args...)
		require.Empty(t, found)
		require.Contains(t, text, "The API server calls itself")
	}

	_, args = install(admissionv1.WebhookClientConfig{URL: ptr.To("https://kubernetes.default.svc/apis/apps/v1")})
	found, text, _ := verdict(t, args...)
	require.Equal(t, []string{"unchecked unreachable"}, found)
	require.Contains(t, text, "name the Service default/kubernetes")
}

func TestVerdictAgreesWithARealConversion(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		versions, bundle string
		// established is as for a CRD from before API servers validated the bundle.
		established   bool
		want          []string
		says, refusal string
	}{
		"two versions": {versions: "v1 v2", want: []string{"problem no-service", "problem empty-bundle"}, refusal: "conversion webhook"},
		"one version":  {versions: "v1", want: []string{"warning no-service", "warning empty-bundle"}, says: "has only one version"},
		"one version and a placeholder": {
			versions: "v1", bundle: "\n", established: true, want: []string{"warning no-service", "warning empty-bundle"},
		},
		"one version and junk": {
			versions: "v1", bundle: "junk", established: true, want: []string{"problem junk-bundle", "warning no-service", "warning bundle-content"},
			says: "does not serve the resource at all", refusal: "error resolving resource",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			versions := strings.Fields(test.versions)
			crd := s.installCRD([]byte(test.bundle), versions...)
			t.Cleanup(func() {
				// The API server cannot finalize a CRD whose objects it cannot read.
				patch := []byte(`{"spec":{"conversion":{"strategy":"None","webhook":null}}}`)
				assert.NoError(t, s.rest().Patch(types.MergePatchType).AbsPath(s.crdPath()).Body(patch).Do(context.Background()).Error())
			})
			if test.established {
				found, _, _ := verdict(t, "--kubeconfig", kubeconfig(t, s.Config, "test"), crd)
				require.Contains(t, found, "problem junk-bundle", "while the bundle keeps it from being established")
				patch := []byte(`{"status":{"conditions":[{"type":"NamesAccepted","status":"True"},{"type":"Established","status":"True"}]}}`)
				require.NoError(t, s.rest().Patch(types.MergePatchType).AbsPath(s.crdPath(), "status").Body(patch).Do(t.Context()).Error())
			}
			found, text, code := verdict(t, "--kubeconfig", kubeconfig(t, s.Config, "test"), crd)
			assert.Equal(t, test.want, found)
			assert.Contains(t, text, test.says)

			version := s.group() + "/" + versions[len(versions)-1]
			order := fmt.Appendf(nil, `{"apiVersion": %q, "kind": "Order", "metadata": {"generateName": "order-"}}`, version)
			s.awaitOutcome(code, test.refusal, func(ctx context.Context) error {
				return s.rest().Post().AbsPath("/apis", version, "orders").SetHeader("Content-Type", runtime.ContentTypeJSON).MaxRetries(0).Body(order).Do(ctx).Error()
			})
		})
	}
}

func TestEntryThatIsNeverCalledIsAWarningAtMost(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.serveGood()
	for name, disable := range map[string]func(*admissionv1.ValidatingWebhook){
		"no-rules": func(w *admissionv1.ValidatingWebhook) { w.Rules = nil },
		"exempt": func(w *admissionv1.ValidatingWebhook) {
			w.Rules[0].Operations = []admissionv1.OperationType{admissionv1.OperationAll}
			w.Rules[0].APIGroups, w.Rules[0].Resources = []string{admissionv1.GroupName}, []string{"*"}
		},
		"false": func(w *admissionv1.ValidatingWebhook) {
			w.MatchConditions = []admissionv1.MatchCondition{{Name: "off", Expression: "false"}}
		},
	} {
		broken := s.webhook.Webhooks[0].DeepCopy()
		broken.Name, broken.ClientConfig.Service.Name = name+".example.com", "gone"
		disable(broken)
		s.webhook.Webhooks = append(s.webhook.Webhooks, *broken)
	}
	found, text, code := verdict(t, s.install()...)
	require.Equal(t, []string{"warning no-service", "warning no-service", "warning no-service"}, found)
	require.Equal(t, 3, strings.Count(text, "It is never called"))
	// The healthy entry shows that the API server has this configuration.
	s.awaitOutcome(code, "", func(ctx context.Context) error { return s.Admit(ctx, s.namespace) })
	s.webhook.Labels = map[string]string{corev1.LabelMetadataName: s.namespace}
	require.NoError(t, s.Client.Update(t.Context(), s.webhook))
}

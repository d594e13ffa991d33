package check

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

// aged returns the spec of a certificate that is 100 days old and has left to live.
func aged(name string, left time.Duration, hosts ...string) testcerts.Spec {
	return testcerts.Spec{CommonName: name, Hosts: hosts, NotBefore: time.Now().AddDate(0, 0, -100), NotAfter: time.Now().Add(left)}
}

func agedIntermediate(ca *testcerts.Cert, left time.Duration) *testcerts.Cert {
	mid := ca.Intermediate("mid")
	template := *mid.X509
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -100), time.Now().Add(left)
	der, err := x509.CreateCertificate(rand.Reader, &template, ca.X509, mid.Key.Public(), ca.Key)
	if err == nil {
		mid.X509, err = x509.ParseCertificate(der)
	}
	if err != nil {
		panic(err)
	}
	mid.Chain[0] = mid.X509
	return mid
}

func (s *scene) trust(cas ...*testcerts.Cert) { s.clientConfig().CABundle = testcerts.Bundle(cas...) }

func (s *scene) serveGood() { s.serve(s.ca.Leaf(s.host)) }

func (s *scene) serveByExternalName() {
	s.service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: s.namespace + ".test"}
	standIn.route(s.namespace+".test:443", s.listen(serving(s.ca.Leaf(s.host))))
}

func (s *scene) serveOnlyHTTP2() {
	cert := s.ca.Leaf(s.host).TLS()
	s.addPod(true, s.listen(&tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if !slices.Contains(hello.SupportedProtos, "h2") {
			return nil, errors.New("no protocol in common")
		}
		return &cert, nil
	}}))
}

func (s *scene) ownedBy(kind, name string) {
	s.pod.Labels = map[string]string{"pod-template-hash": "5d4f"}
	s.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "uid", Controller: ptr.To(true)}}
}

func (s *scene) targetMetrics() {
	s.service.Spec.Ports[1].TargetPort = intstr.FromString("metrics")
	s.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "webhook", ContainerPort: 9444}, {Name: "metrics", ContainerPort: 9443}}
}

func TestVerdictAgreesWithARealAdmission(t *testing.T) {
	t.Parallel()
	underAgedCA := func(left time.Duration) func(*scene) {
		return func(s *scene) { s.ca = testcerts.NewCAFrom(aged("old-ca", left)); s.trust(s.ca); s.serveGood() }
	}
	withBundle := func(change func([]byte) []byte) func(*scene) {
		return func(s *scene) { s.serveGood(); s.clientConfig().CABundle = change(s.ca.CertPEM()) }
	}
	emptyBehind := func(annotation, value string) func(*scene) {
		return func(s *scene) { s.serveGood(); s.trust(); s.webhook.Annotations = map[string]string{annotation: value} }
	}
	byURL := func(host string) func(*scene) {
		return func(s *scene) {
			address := s.listen(serving(s.ca.Leaf(host)))
			standIn.route(address, address)
			s.clientConfig().Service, s.clientConfig().URL = nil, ptr.To("https://"+address+testcluster.AdmissionPath)
		}
	}
	for name, test := range map[string]struct {
		plant func(*scene)
		want  []string
		// says is in the table, and refusal in the API server's error.
		says, refusal string
	}{
		"healthy":           {plant: func(s *scene) { leaf := s.ca.Leaf(s.host); s.serve(leaf, leaf) }, says: "ok closed 2/2 23h"},
		"intermediate":      {plant: func(s *scene) { s.serve(s.ca.Intermediate("mid").Leaf(s.host)) }},
		"wildcard":          {plant: func(s *scene) { s.serve(s.ca.Leaf("*." + s.namespace + ".svc")) }},
		"URL":               {plant: byURL("127.0.0.1"), says: "1/1"},
		"unready stale pod": {plant: func(s *scene) { s.serveGood(); s.addPod(false, s.listen(serving(testcerts.NewCA("x").Leaf()))) }, says: "1/1"},
		"unused expired CA": {plant: func(s *scene) { s.serveGood(); s.trust(testcerts.NewCAFrom(aged("old", -time.Hour)), s.ca) }},
		"CA beside successor": {plant: func(s *scene) {
			spec := aged("shop-ca", time.Hour)
			spec.Key = s.ca.Key
			s.serveGood()
			s.trust(testcerts.NewCAFrom(spec), s.ca)
		}},
		"chosen by name": {plant: func(s *scene) {
			s.addPod(true, s.listen(&tls.Config{Certificates: []tls.Certificate{s.ca.Leaf("other").TLS(), s.ca.Leaf(s.host).TLS()}}))
		}},
		"ExternalName": {plant: (*scene).serveByExternalName, says: "--enable-aggregator-routing refuses"},

		"expiring leaf": {
			plant: func(s *scene) { s.serve(s.ca.Issue(aged("leaf", time.Hour, s.host))) },
			want:  []string{"warning expiring"}, says: `the certificate "CN=leaf" expires soon`,
		},
		"expiring intermediate": {
			plant: func(s *scene) { s.serve(agedIntermediate(s.ca, time.Hour).Leaf(s.host)) },
			want:  []string{"warning expiring"}, says: `the intermediate "CN=mid" expires soon`,
		},
		"expiring CA": {plant: underAgedCA(48 * time.Hour), want: []string{"warning expiring"}, says: `the CA "CN=old-ca" expires soon`},
		"good replicas differ": {
			plant: func(s *scene) { s.serveGood(); s.serveGood() },
			want:  []string{"warning replicas-differ"}, says: "on pod/hooks-1",
		},
		"damaged block": {
			plant: withBundle(func(ca []byte) []byte { return slices.Concat(ca[:200], []byte("\n"), ca) }),
			want:  []string{"warning bundle-content"}, says: "block 1 is truncated",
		},

		"unknown authority": {
			plant: func(s *scene) { s.serve(testcerts.NewCA("other-ca").Leaf(s.host)) },
			want:  []string{"problem unknown-authority"}, says: `"CN=other-ca", while the bundle holds "CN=shop-ca"`, refusal: "unknown authority",
		},
		"one stale replica": {
			plant: func(s *scene) { leaf := s.ca.Leaf(s.host); s.serve(leaf, testcerts.NewCA("old").Leaf(s.host), leaf) },
			want:  []string{"problem unknown-authority", "warning replicas-differ"}, says: "Problem: pod/hooks-1: ", refusal: "unknown authority",
		},
		"missing intermediate": {
			plant: func(s *scene) {
				leaf := s.ca.Intermediate("mid").Leaf(s.host)
				leaf.Chain = leaf.Chain[:1]
				s.serve(leaf)
			},
			want: []string{"problem unknown-authority"}, says: `"CN=mid"`, refusal: "unknown authority",
		},
		"host": {
			plant: func(s *scene) { s.serve(s.ca.Leaf(s.host + ".cluster.local")) },
			want:  []string{"problem host-not-covered"}, says: `.svc.cluster.local") Cure: reissue it`, refusal: "is valid for",
		},
		"host of a URL": {plant: byURL("localhost"), want: []string{"problem host-not-covered"}, refusal: "IP SANs"},
		"expired leaf": {
			plant: func(s *scene) { s.serve(s.ca.Issue(aged("leaf", -time.Hour, s.host))) },
			want:  []string{"problem expired"}, says: `"CN=leaf"`, refusal: "expired",
		},
		"expired intermediate": {
			plant: func(s *scene) { s.serve(agedIntermediate(s.ca, -time.Hour).Leaf(s.host)) },
			want:  []string{"problem expired"}, says: `"CN=mid"`, refusal: "expired",
		},
		"expired CA": {plant: underAgedCA(-time.Hour), want: []string{"problem expired"}, says: `"CN=old-ca"`, refusal: "expired"},
		"not valid yet": {
			plant: func(s *scene) {
				s.serve(s.ca.Issue(testcerts.Spec{Hosts: []string{s.host}, NotBefore: time.Now().Add(time.Hour)}))
			},
			want: []string{"problem not-yet-valid"}, refusal: "not yet valid",
		},
		"client usage": {
			plant: func(s *scene) {
				s.serve(s.ca.Issue(testcerts.Spec{Hosts: []string{s.host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}))
			},
			want: []string{"problem wrong-usage"}, refusal: "key usage",
		},
		"empty bundle": {plant: withBundle(func([]byte) []byte { return nil }), want: []string{"problem empty-bundle"}, refusal: "x509"},
		"placeholder bundle": {
			plant: withBundle(func([]byte) []byte { return []byte("\n") }),
			want:  []string{"problem junk-bundle", "warning bundle-content"}, refusal: "PEM",
		},
		"bundle encoded twice": {
			plant: withBundle(func(ca []byte) []byte { return base64.StdEncoding.AppendEncode(nil, ca) }),
			want:  []string{"problem junk-bundle", "warning bundle-content"}, says: "still base64", refusal: "PEM",
		},
		"indented CA": {
			plant: withBundle(func(ca []byte) []byte {
				return slices.Concat(testcerts.NewCA("x").CertPEM(), []byte(" "), bytes.ReplaceAll(ca, []byte("\n"), []byte("\n ")))
			}),
			want: []string{"problem unknown-authority", "warning bundle-format"}, says: `"CN=shop-ca" in a form that`, refusal: "unknown authority",
		},
		"no Service": {plant: func(s *scene) { s.service = nil }, want: []string{"problem no-service"}, refusal: "not found"},
		"no Service and a junk bundle": {
			plant: func(s *scene) { s.service, s.clientConfig().CABundle = nil, []byte("junk") },
			want:  []string{"problem no-service", "problem junk-bundle", "warning bundle-content"}, refusal: "PEM",
		},
		"no ready endpoint and an empty bundle": {
			plant: func(s *scene) { s.addPod(false, s.listen(serving(s.ca.Leaf(s.host)))); s.trust() },
			want:  []string{"problem no-endpoint", "problem empty-bundle"}, refusal: "failed to call",
		},
		"the pod's port": {
			plant: func(s *scene) { s.serveGood(); s.clientConfig().Service.Port = ptr.To[int32](9443) },
			want:  []string{"problem no-port"}, refusal: "no service port",
		},
		"plain HTTP": {plant: func(s *scene) { s.addPod(true, s.listen(nil)) }, want: []string{"problem handshake-failed"}, refusal: "HTTP response"},
		"no certificate": {
			plant: func(s *scene) {
				s.addPod(true, s.listen(&tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, errors.New("none") }}))
			},
			want: []string{"problem handshake-failed"}, refusal: "internal error",
		},
		"another key": {
			plant: func(s *scene) { leaf := s.ca.Leaf(s.host); leaf.Key = s.ca.Key; s.serve(leaf) },
			want:  []string{"problem handshake-failed"}, refusal: "invalid signature",
		},

		"one closed port": {
			plant: func(s *scene) { s.serveGood(); s.ownedBy("StatefulSet", "db"); s.addPod(true, closedPort) },
			want:  []string{"problem connection-refused"}, says: "pod/hooks-1: port 9443 of statefulset/db refuses", refusal: "failed to call",
		},
		"a stranger's pod": {
			plant: func(s *scene) {
				s.serveGood()
				s.ownedBy("ReplicaSet", "billing-5d4f")
				s.serve(testcerts.NewCA("theirs").Leaf("billing"))
			},
			want: []string{"problem host-not-covered"}, says: "pod/hooks-1: another server answers at port 9443 of deployment/billing:", refusal: "is valid for",
		},
		"the metrics port": {
			plant: func(s *scene) {
				s.targetMetrics()
				s.serve(testcerts.SelfSigned(testcerts.Spec{Hosts: []string{"localhost"}}))
			},
			want: []string{"problem host-not-covered"}, refusal: "is valid for",
			says: "(app=shop) matches only the webhook's pods, and that its targetPort (metrics) is the webhook's port",
		},
		"a plain metrics port": {
			plant: func(s *scene) { s.targetMetrics(); s.addPod(true, s.listen(nil)) },
			want:  []string{"problem handshake-failed"}, says: "port 9443 (metrics) of a pod with no owner", refusal: "HTTP response",
		},
		"HTTP/2 only": {plant: (*scene).serveOnlyHTTP2, want: []string{"problem handshake-failed"}, refusal: "internal error"},
		"empty behind cainjector": {
			plant: emptyBehind("cert-manager.io/inject-ca-from", "shop/serving-cert"), want: []string{"problem empty-bundle"}, refusal: "x509",
			says: `cert-manager.io/inject-ca-from="shop/serving-cert" asks cainjector for the CA of that Certificate`,
		},
		"empty behind cainjector and a Secret": {
			plant: emptyBehind("cert-manager.io/inject-ca-from-secret", "shop/tls"), want: []string{"problem empty-bundle"}, refusal: "x509",
			says: `"shop/tls" asks cainjector for the ca.crt of that Secret`,
		},
		"empty behind service-ca": {
			plant: emptyBehind("service.beta.openshift.io/inject-cabundle", "true"), want: []string{"problem empty-bundle"}, refusal: "x509",
			says: `service.beta.openshift.io/inject-cabundle="true" asks OpenShift's service-ca`,
		},
		"empty bundle and another host": {
			plant: func(s *scene) { s.serve(s.ca.Leaf("other")); s.trust() },
			want:  []string{"problem host-not-covered", "problem empty-bundle"}, refusal: "is valid for",
		},

		"sidecar": {
			plant: func(s *scene) {
				s.pod.Spec.Containers = append(s.pod.Spec.Containers, corev1.Container{Name: "istio-proxy", Image: "none"})
				s.serveGood()
			},
			says: "Port-forward bypasses the sidecar istio-proxy",
		},
		"native sidecar": {
			plant: func(s *scene) {
				s.pod.Spec.InitContainers = []corev1.Container{{Name: "linkerd-proxy", Image: "none", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways)}}
				s.serveGood()
			},
			says: "Port-forward bypasses the sidecar linkerd-proxy",
		},
		"ambient mesh": {
			plant: func(s *scene) {
				s.pod.Annotations = map[string]string{"ambient.istio.io/redirection": "enabled"}
				s.serveGood()
			},
			says: "Port-forward bypasses Istio's ambient proxy",
		},
		"node-local traffic": {
			plant: func(s *scene) {
				s.serveGood()
				s.service.Spec.InternalTrafficPolicy = ptr.To(corev1.ServiceInternalTrafficPolicyLocal)
			},
			says: "internalTrafficPolicy is Local",
		},

		"closed port": {plant: func(s *scene) { s.addPod(true) }, want: []string{"unchecked unreachable"}, says: "connection refused", refusal: "failed to call"},
		"headless": {
			plant: func(s *scene) { s.serveGood(); s.service.Spec.ClusterIP = corev1.ClusterIPNone },
			want:  []string{"unchecked headless-service"}, refusal: "cannot route",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			test.plant(s)
			args := s.install()

			forwarded, code := checkJSON(t, args...)
			assert.Equal(t, test.want, causes(forwarded))
			direct, _ := checkJSON(t, append(args, "--direct")...)
			assert.Equal(t, test.want, causes(direct))
			assert.NotContains(t, direct.Entries[0].Note, "Port-forward")
			table := check(t, args...)
			assert.Equal(t, code, table.code)
			assert.Contains(t, strings.Join(strings.Fields(table.stdout), " "), test.says)
			requireFits(t, table.stdout)
			assert.Zero(t, s.requests.Load(), "the command sent a request")
			for _, f := range forwarded.Entries[0].Findings {
				assert.NotEmpty(t, f.Cure, f.Problem)
			}

			if err := s.admit(); test.refusal == "" {
				require.NoError(t, err)
				require.Equal(t, command.ExitOK, code)
			} else {
				require.ErrorContains(t, err, test.refusal)
				require.Equal(t, map[status]int{problem: 1, unchecked: 2}[forwarded.Status], code)
				require.NotZero(t, code)
			}
		})
	}
}

// requireFits lets a line overflow only by a command, or by a word that has no room on any line.
func requireFits(t *testing.T, table string) {
	t.Helper()
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		if len(words) > 0 && words[0] != "Run:" && len(words[len(words)-1]) < 60 {
			require.LessOrEqual(t, len([]rune(line)), command.Width+1, line)
		}
	}
}

package rotator_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func TestConversionAndAPIServiceCalls(t *testing.T) {
	s := parallelScene(t)
	s.install(convertedWidgetCRD)
	s.install(apiService)
	s.serveAPIs()
	s.options.Targets = []cabundle.Target{s.crdTarget(), s.apiTarget()}
	s.startReady(3)
	s.apply(`{apiVersion: %s.test/v1, kind: Widget, metadata: {name: one}}`, s.ns)
	// An APIService is found available only on the aggregator's next try, which this brings on.
	s.install(strings.Replace(apiService, "versionPriority: 100", "versionPriority: 101", 1))

	s.call("conversions", 1, s.getting("/apis/"+s.ns+".test/v2/widgets/one", "converter"))
	s.call("APIService calls", 1, s.getting("/apis/api."+s.ns+".test/v1", "APIResourceList"))
	s.awaitCalls()
	for range 2 {
		s.rotate()
	}
	s.requireNoFailure(3)
}

func TestEveryKindGetsOnlyItsBundle(t *testing.T) {
	s := parallelScene(t, quickly)
	holders := s.installEveryKind()
	r := s.startReady(1)
	old := s.request(rotator.RotateAnnotation)
	s.awaitReplaced(old)
	await(t, "every target", func() bool {
		return strings.Count(fmt.Sprint(status(r).Targets), string(provider.TargetInjected)) == len(holders)
	})

	for _, h := range holders {
		object, bundle := s.read(h)
		assert.Equal(t, string(s.secret().Data["ca.crt"]), string(bundle), h.kind)
		assert.Equal(t, 1+2, s.writes(h.resource), h.kind)
		var ours []string
		for _, entry := range object.GetManagedFields() {
			if entry.Manager == "livecert" {
				ours = append(ours, ownedFields(t, entry.FieldsV1.Raw)...)
			}
		}
		assert.Equal(t, []string{"f:" + h.field[len(h.field)-1]}, ours, h.kind)
	}

	// Server-side apply fails on any field that we have taken.
	for _, manifest := range []string{mutatingWebhook, convertedWidgetCRD, apiService, dataProvider} {
		_, err := s.cluster.Apply(t.Context(), fmt.Appendf(nil, manifest, s.ns, s.fleet.Port()))
		require.NoError(t, err)
	}
	for _, h := range holders {
		_, bundle := s.read(h)
		assert.NotEmpty(t, bundle, h.kind)
		assert.Equal(t, 1+2, s.writes(h.resource), h.kind)
	}
}

// ownedFields lists the leaves of a managedFields entry.
func ownedFields(t *testing.T, raw json.RawMessage) (leaves []string) {
	t.Helper()
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(raw, &fields))
	for name, children := range fields {
		if string(children) != "{}" {
			leaves = append(leaves, ownedFields(t, children)...)
		} else if name != "." {
			leaves = append(leaves, name)
		}
	}
	return leaves
}

// The object changes before each of our patches, and once its bundle does too.
func TestOnlyAChangeOfSpecIsAConflict(t *testing.T) {
	s := parallelScene(t, quickly)
	other := testcerts.NewCA("another signer")
	for _, h := range s.installEveryKind() {
		if h.field[0] != "spec" {
			continue
		}
		object, _ := s.read(h)
		var patches atomic.Int32
		s.intercept(func(ctx context.Context, r testcluster.Request) *metav1.Status {
			if r.Verb != "patch" || r.Resource != h.resource {
				return nil
			}
			n := patches.Add(1)
			patch := fmt.Sprintf(`[{"op":"add","path":"/metadata/annotations","value":{"n":"%d"}}]`, n)
			if n == 2 {
				patch = fmt.Sprintf(`[{"op":"add","path":"/%s","value":%q}]`, strings.Join(h.field, "/"), base64.StdEncoding.EncodeToString(other.CertPEM()))
			}
			assert.NoError(t, s.cluster.Client.Patch(ctx, object.DeepCopy(), client.RawPatch(types.JSONPatchType, []byte(patch))))
			return nil
		})
		s.options.Targets = []cabundle.Target{h.target}
		r := s.startReady(1)
		_, bundle := s.read(h)
		assert.Equal(t, string(other.CertPEM())+string(s.secret().Data["ca.crt"]), string(bundle), h.kind)
		assert.Empty(t, r.Errors(), h.kind)
		r.stopRotator()
	}
}

// Guard keeps a record in an annotation, and works from a watch that may be behind.
func TestAnnotationIsPartOfAPatchAndOfItsCondition(t *testing.T) {
	s := parallelScene(t)
	s.install(convertedWidgetCRD)
	targets, disconnect, err := kubeclient.Connect(s.config)
	require.NoError(t, err)
	defer disconnect()
	spec := target.Spec(s.crdTarget())
	cache := targets.NewCache(&kubewatch.Group{}, spec)
	read := func() *target.Object {
		require.NoError(t, cache.Refresh(t.Context(), spec))
		return cache.Objects()[0]
	}
	record := func(o *target.Object, value string) error {
		return cache.Patch(t.Context(), o, target.Patch{Annotations: map[string]string{"livecert.test/record": value}})
	}

	stale := read()
	s.install(labelled(convertedWidgetCRD))
	require.NoError(t, record(stale, "first"), "a label is no conflict")
	assert.True(t, apierrors.IsConflict(record(stale, "second")))
	assert.Equal(t, map[string]string{"livecert.test/record": "first"}, read().Annotations)
	require.NoError(t, record(read(), ""))
	assert.Empty(t, read().Annotations)
}

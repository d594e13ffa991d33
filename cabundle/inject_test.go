package cabundle

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestOnlyAnObjectThatChangedIsPlannedAgain(t *testing.T) {
	ca := testcerts.NewCA("a")
	source := choice.Outcome{CAs: ca.Chain, Chains: [][]*x509.Certificate{ca.Leaf().Chain}}
	in := &injector{replica: retention.NewReplica(time.Hour)}
	read := func() *target.Assessment {
		o := target.Spec(ConfigMap("shop", "trust", "ca.crt")).Parse(&unstructured.Unstructured{Object: map[string]any{}})
		return &target.Assessment{Object: o, Ours: o.Bundles}
	}
	observe := func(uptime time.Duration) {
		in.replica.Observe(source, true, retention.Clock{Uptime: uptime, Wall: time.Now()})
	}

	observe(0)
	object := read()
	first := in.planFor(object, nil)
	require.NotNil(t, first.write)
	observe(time.Second)
	assert.Same(t, first, in.planFor(object, first))
	assert.NotSame(t, first, in.planFor(read(), first))

	source.CAs = testcerts.NewCA("b").Chain
	observe(2 * time.Second)
	assert.NotSame(t, first, in.planFor(object, first), "a new CA concerns every object")
}

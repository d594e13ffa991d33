package cabundle

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestOnlyAnObjectThatChangedIsPlannedAgain(t *testing.T) {
	ca := testcerts.NewCA("a")
	source := retention.Source{CAs: ca.Chain, Chains: [][]*x509.Certificate{ca.Leaf().Chain}}
	in := newInjector(&target.Client{}, nil, &clients{hosts: hosts{covered: map[string]bool{}}}, GuardOptions{Overlap: time.Hour})
	in.clients.hosts.learn(source.Chains)
	read := func(name string) target.Member {
		spec := target.Spec(ConfigMap("shop", name, "ca.crt"))
		return target.Member{Spec: spec, Object: spec.Parse(&unstructured.Unstructured{Object: map[string]any{}})}
	}
	observe := func(uptime time.Duration) {
		in.replica.Observe(source, true, retention.Clock{Uptime: uptime, Wall: time.Now()})
	}

	observe(0)
	quiet := read("quiet")
	quietWrite, busyWrite := in.update(quiet).write, in.update(read("busy")).write
	require.NotNil(t, quietWrite)
	observe(time.Second)
	assert.Same(t, quietWrite, in.update(quiet).write)
	assert.NotSame(t, busyWrite, in.update(read("busy")).write)

	source.CAs = testcerts.NewCA("b").Chain
	observe(2 * time.Second)
	assert.NotSame(t, quietWrite, in.update(quiet).write, "a new CA concerns every object")
}

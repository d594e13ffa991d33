package helm_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

const recipe = "--set=fromGenCA=true"

func TestThePageShowsTheChart(t *testing.T) {
	paths, err := filepath.Glob("testdata/rotator/templates/*.yaml")
	require.NoError(t, err)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return regexp.MustCompile(`(?m)^ +|\r`).ReplaceAllString(string(text), "")
	}
	var chart strings.Builder
	for _, path := range paths {
		chart.WriteString(read(path))
	}
	manual := read("../../docs/rotator.md") + read("../../docs/migrate.md")
	blocks := regexp.MustCompile("(?s)```helm\n(.*?)```").FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		assert.Contains(t, chart.String(), block[1])
	}
}

func TestLeavingGenCAFailsNoAdmission(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		install, upgrade string
		flags            []string
	}{
		"Helm 3":                 {helm3, helm3, nil},
		"Helm 4":                 {helm4, helm4, nil},
		"Helm 3 to 4, no ca.crt": {helm3, helm4, []string{"--set=withoutCA=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRelease(t, c.install)
			oldPod := r.installGenCA(c.flags...)
			oldSecret, oldBundles := r.secret(), r.bundles()
			load := fleet.StartLoad(2, 50*time.Millisecond, r.admit)
			defer load.Stop()
			moreCalls := func() {
				before, _ := load.Tally()
				rig.AwaitTrue(t, "20 more calls", func() bool { calls, _ := load.Tally(); return calls >= before+20 })
			}

			r.version = c.upgrade
			r.upgrade("rotator", recipe)
			require.Equal(t, oldBundles, r.bundles())
			moreCalls()
			certs, _ := r.startRotator()
			r.startRotator()
			oldPod.Stop()
			rig.AwaitTrue(t, "the rotator has replaced the CA", func() bool {
				s := certs.Snapshot()
				return s.Rotations[0].Phase == provider.PhaseSteady && s.Certificates[0].TLS.Leaf.Issuer.CommonName != "genca"
			})
			rig.AwaitTrue(t, "the old CA is gone, unless the Secret did not name it", func() bool {
				now, stays := r.bundles(), c.flags != nil
				return strings.Contains(now[0], oldBundles[0]) == stays && strings.Contains(now[1], oldBundles[1]) == stays
			})

			// The next release of the same chart lets go of the Secret.
			r.upgrade("rotator", recipe)
			moreCalls()
			load.Stop()
			calls, failures := load.Tally()
			t.Logf("%d of %d admissions failed; handshakes by issuer: %v", len(failures), calls, r.pods.Handshakes())
			assert.Empty(t, failures)
			assert.Len(t, r.pods.Handshakes(), 2)
			assert.Equal(t, oldSecret.UID, r.secret().UID)
		})
	}
}

func TestSimplyDroppingGenCAIsAnOutage(t *testing.T) {
	eachHelm(t, func(t *testing.T, r *release) {
		r.installGenCA()
		r.upgrade("rotator")
		err := r.Cluster.Client.Get(t.Context(), types.NamespacedName{Namespace: r.Name, Name: "webhook-tls"}, &corev1.Secret{})
		assert.True(t, apierrors.IsNotFound(err), "the Secret: %v", err)
		assert.Equal(t, [2]string{}, r.bundles())
		rig.AwaitError(t, "unknown authority", func() error { return r.admit(t.Context()) })
	})
}

func TestUpgradesLeaveTheRotatorsWorkAlone(t *testing.T) {
	for _, chart := range []string{"--set=emptySecret=Opaque", recipe} {
		t.Run(chart, func(t *testing.T) {
			eachHelm(t, func(t *testing.T, r *release) {
				r.installed(chart)
				secret, bundles := r.secret(), r.bundles()
				require.NotContains(t, bundles, "")
				r.upgrade("rotator", chart)
				assert.Equal(t, secret.ResourceVersion, r.secret().ResourceVersion)
				assert.Equal(t, bundles, r.bundles())
			})
		})
	}
}

func TestAnEmptyTLSSecretCannotBeShipped(t *testing.T) {
	eachHelm(t, func(t *testing.T, r *release) {
		require.ErrorContains(t, r.tryUpgrade("rotator", "--set=emptySecret=TLS"), "data[tls.crt]: Required value")
		require.NoError(t, r.helm("uninstall", r.Name))

		r.installed("--set=emptySecret=blank TLS")
		err := r.tryUpgrade("rotator", "--set=emptySecret=blank TLS")
		if r.version == helm4 {
			require.ErrorContains(t, err, `conflicts with "livecert"`)
		} else {
			require.NoError(t, err)
			assert.Empty(t, r.secret().Data["tls.crt"])
		}
	})
}

func TestForcedReplacementWipesTheBundles(t *testing.T) {
	eachHelm(t, func(t *testing.T, r *release) {
		r.installed()
		force := []string{"--force"}
		if r.version == helm4 {
			require.ErrorContains(t, r.tryUpgrade("rotator", force...), "server-side apply")
			force = []string{"--force-replace", "--server-side=false"}
		}
		r.upgrade("rotator", force...)
		assert.Equal(t, [2]string{}, r.bundles())
	})
}

// takenOver follows the recipe until the rotator has staged a CA, and returns genCA's bundles.
func takenOver(t *testing.T, r *release) (old [2]string) {
	t.Helper()
	r.installGenCA()
	old = r.bundles()
	r.upgrade("rotator", recipe)
	_, stop := r.startRotator()
	defer stop()
	rig.AwaitTrue(t, "a new CA is staged", func() bool { now := r.bundles(); return now[0] != old[0] && now[1] != old[1] })
	return old
}

func TestHelm3NeedsTheLookupsForGood(t *testing.T) {
	r := newRelease(t, helm3)
	takenOver(t, r)
	r.upgrade("rotator")
	assert.Equal(t, [2]string{}, r.bundles())
}

func TestRollingBackBringsAnOldBundle(t *testing.T) {
	eachHelm(t, func(t *testing.T, r *release) {
		old := takenOver(t, r)
		err := r.helm("rollback", r.Name, "1")
		if r.version == helm4 {
			require.ErrorContains(t, err, `with "livecert"`)
		} else {
			require.NoError(t, err)
			assert.Equal(t, old, r.bundles())
		}
	})
}

func TestDroppingAConversionWebhook(t *testing.T) {
	const drop = "--set=withoutConversion=true"
	eachHelm(t, func(t *testing.T, r *release) {
		r.installed()
		if r.version == helm4 {
			require.ErrorContains(t, r.tryUpgrade("rotator", drop), "spec.conversion")
			cure := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"conversion":null}}`))
			require.NoError(t, r.Cluster.Client.Patch(t.Context(), r.crd(), cure))
		}
		r.upgrade("rotator", drop)
		assert.Equal(t, apiextensionsv1.NoneConverter, r.crd().Spec.Conversion.Strategy)
	})
}

package inject_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
)

var (
	things    = schema.GroupResource{Group: "livecert.test", Resource: "things"}
	errDenied = apierrors.NewForbidden(things, "x", errors.New(`the user "u" cannot patch resource "things" in API group "livecert.test"`))
	errPolicy = apierrors.NewForbidden(things, "x", errors.New("a policy says no"))
	errOutage = apierrors.NewInternalError(errors.New("failed calling webhook"))
)

// selected returns the writes to n objects of one selector. Each fails with refusal
// unless allowed is set.
func selected(prefix string, n int, refusal error, allowed *atomic.Bool) []inject.Write {
	writes := make([]inject.Write, n)
	for i := range writes {
		writes[i] = inject.Write{Object: fmt.Sprint(prefix, i), Queue: "things", Scope: "things", Send: func(context.Context) error {
			time.Sleep(time.Millisecond)
			if allowed.Load() {
				return nil
			}
			return refusal
		}}
	}
	return writes
}

func TestFailureOfAWholeResourceIsRetriedOnceForIt(t *testing.T) {
	const objects = 200
	for name, test := range map[string]struct {
		answer error
		// first and later are the most writes in the first minute and in each later one.
		first, later int
		noticedIn    time.Duration
	}{
		"RBAC":     {errDenied, 25, 3, 21 * time.Second},
		"a policy": {errPolicy, objects + 12, 3, 21 * time.Second},
		"outage":   {errOutage, objects + 35, 30, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withCaller(t, func(t *testing.T, c *caller) {
				var allowed atomic.Bool
				writes := selected("", objects, test.answer, &allowed)
				c.need(writes...)
				pass(time.Minute)
				assert.LessOrEqual(t, c.takeSent(), test.first)
				for _, write := range writes {
					require.ErrorIs(t, c.Err(write.Object), test.answer)
				}
				pass(2 * time.Minute)
				assert.InDelta(t, 2*test.later, c.takeSent(), 1)

				allowed.Store(true)
				pass(test.noticedIn)
				sent, _, needed := c.counts()
				assert.Zero(t, needed)
				assert.Equal(t, objects, sent)
			})
		})
	}
}

func TestRoleThatNamesMostObjectsHoldsUpNoneOfThose(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		var never, always atomic.Bool
		always.Store(true)
		c.need(selected("denied", 5, errDenied, &never)...)
		for range 5 {
			c.need(selected("allowed", 20, nil, &always)...)
			pass(time.Second)
			_, _, needed := c.counts()
			require.Equal(t, 5, needed)
			pass(10 * time.Minute)
		}
	})
}

func TestPassingFailureDoesNotWaitBehindLastingOnes(t *testing.T) {
	for answer, limit := range map[error]time.Duration{errOutage: time.Second, errPolicy: 21 * time.Second} {
		withCaller(t, func(t *testing.T, c *caller) {
			var never, allowed atomic.Bool
			c.need(selected("refused", 10, errPolicy, &never)...)
			pass(10 * time.Minute)
			c.need(selected("passing", 1, answer, &allowed)...)
			pass(50 * time.Millisecond)
			require.ErrorIs(t, c.Err("passing0"), answer)

			allowed.Store(true)
			pass(limit)
			assert.NoError(t, c.Err("passing0"))
		})
	}
}

func TestMissingPermissionsAreReportedIfTheyLastAndCostLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allowed atomic.Bool
		var reviews atomic.Int64
		review := func(context.Context, target.Permission) (bool, error) {
			reviews.Add(1)
			return allowed.Load(), nil
		}
		needs := make([]target.Permission, 100)
		for i := range needs {
			needs[i] = target.Permission{Verb: "patch", Resource: things, Name: fmt.Sprint(i)}
		}
		c := startCaller(t, inject.NewWriter(review, needs))
		pass(9 * time.Second)
		allowed.Store(true)
		for range 10 {
			require.Empty(t, c.Denials(), "the API server had only just started")
			pass(time.Second)
		}

		allowed.Store(false)
		pass(11 * time.Minute)
		require.Len(t, c.Denials(), len(needs))
		reviews.Store(0)
		pass(20 * time.Minute)
		assert.Less(t, reviews.Load(), int64(20*15))

		allowed.Store(true)
		pass(21 * time.Second)
		assert.Empty(t, c.Denials())
	})
}

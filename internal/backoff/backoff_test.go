package backoff_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/livecert/livecert/internal/backoff"
)

func TestDelayDoublesUpToMaxAndResets(t *testing.T) {
	delay := backoff.Delay{First: time.Second, Max: 5 * time.Second}
	for range 2 {
		for _, want := range []string{"1s", "2s", "4s", "5s", "5s"} {
			assert.Equal(t, want, delay.Next().String())
		}
		delay.Reset()
	}
}

func TestSleepEndsWithTheTimeOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.True(t, backoff.Sleep(ctx, time.Second))
		assert.Equal(t, time.Second, time.Since(began))
		assert.False(t, backoff.Sleep(ctx, time.Hour))
		assert.Equal(t, time.Minute, time.Since(began))
		assert.False(t, backoff.Sleep(ctx, 0))
	})
}

func TestManySleepForNoTimeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sleepers sync.WaitGroup
		for range 100 {
			sleepers.Go(func() {
				for range 2000 {
					assert.True(t, backoff.Sleep(t.Context(), 0))
				}
			})
		}
		sleepers.Wait()
	})
}

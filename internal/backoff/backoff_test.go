package backoff_test

import (
	"testing"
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

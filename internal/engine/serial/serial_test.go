package serial_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/livecert/livecert/internal/engine/serial"
)

// A goroutine that outlived the work would fail each of these, through synctest.

func TestStuckFunctionDelaysNoCallerAndLosesTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queue serial.Queue
		stuck := make(chan struct{})
		queue.Add(func() { <-stuck })
		synctest.Wait()
		var ran []int
		for i := range 5000 {
			queue.Add(func() { ran = append(ran, i) })
		}
		synctest.Wait()
		assert.Empty(t, ran)

		close(stuck)
		synctest.Wait()
		assert.Len(t, ran, 1024)
		assert.IsIncreasing(t, ran)
		assert.Equal(t, 4999, ran[len(ran)-1])
	})
}

func TestFunctionMayAddAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queue serial.Queue
		var ran []string
		queue.Add(func() {
			queue.Add(func() { ran = append(ran, "inner") })
			ran = append(ran, "outer")
		})
		synctest.Wait()
		assert.Equal(t, []string{"outer", "inner"}, ran)
	})
}

func TestPauseAndResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queue serial.Queue
		ran := 0
		queue.Pause()
		queue.Add(func() { ran++ })
		synctest.Wait()
		assert.Zero(t, ran)
		queue.Resume()
		synctest.Wait()
		assert.Equal(t, 1, ran)

		queue.Pause()
		queue.Resume()
		queue.Add(func() { ran++ })
		synctest.Wait()
		assert.Equal(t, 2, ran)
	})
}

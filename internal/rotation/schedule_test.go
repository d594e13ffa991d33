package rotation_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/rotation/format"
)

func TestScheduleTellsAReaderOfTheReplicasOptions(t *testing.T) {
	c := newConfig(1)
	c.Settle, c.Overlap = time.Minute, 5*time.Hour
	w, r := started(t, c)
	w.requireForetoldLife(r, func() {})
	require.False(t, w.inspect().Assumed)
	require.Empty(t, format.UnknownAnnotations(w.secrets[mainName].Annotations))

	prunedAt := w.now()
	w.requireForetold(w.inspect().Renewal.At, issued, r)
	require.WithinDuration(t, prunedAt, w.inspect().Since, 0, "a renewal begins no phase")
}

package peers_test

import (
	"testing"

	"github.com/livecert/livecert/bench/peers/internal/upstream"
	"github.com/livecert/livecert/internal/testing/cachange"
)

// BenchmarkOutsideIssuer counts the admissions that fail while someone else
// changes the CA, and an injector adds it up to three seconds late. The volumes
// get each change at once, which is the worst case for those that read files.
func BenchmarkOutsideIssuer(b *testing.B) {
	upstream.Quietly(b)
	for _, impl := range []struct {
		name string
		open cachange.Opener
	}{
		{"upstream", upstream.Open},
		{"secret", cachange.FromSecret},
		{"guard", cachange.Guarded(cachange.FromSecret, false)},
	} {
		b.Run("impl="+impl.name, func(b *testing.B) {
			reportAdmissions(b, func() (failed, total int) {
				result := cachange.Run(b, cachange.Setup{Cluster: suite.Cluster(b), Open: impl.open, Injector: cachange.Adds})
				return len(result.Failures), result.Calls
			})
		})
	}
}

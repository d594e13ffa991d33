package metrics_test

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/certwatcher/metrics"
)

func Example() {
	before := testutil.ToFloat64(metrics.ReadCertificateErrors)
	_, err := certwatcher.New("missing.crt", "missing.key")
	fmt.Println(err != nil, testutil.ToFloat64(metrics.ReadCertificateErrors)-before)
	// Output: true 1
}

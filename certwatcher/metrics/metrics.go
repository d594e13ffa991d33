// Package metrics replaces controller-runtime's pkg/certwatcher/metrics.
//
// Its counters are controller-runtime's own. Any program with a manager links
// those already, and registering a second counter of the same name would panic.
package metrics

import upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher/metrics"

var (
	// ReadCertificateTotal is certwatcher_read_certificate_total. It counts
	// every read of the files.
	ReadCertificateTotal = upstream.ReadCertificateTotal

	// ReadCertificateErrors is certwatcher_read_certificate_errors_total. It
	// counts the reads that reported an error.
	ReadCertificateErrors = upstream.ReadCertificateErrors
)

// Package serving has the certificates and CAs that are in service, as they pass
// from one provider to the next. Package provider builds its engine on it, and
// so it knows nothing of that package's public types.
package serving

// A Set is what one provider has in service. It is not modified once built.
type Set struct {
	// Certs are the certificates, most preferred first.
	Certs []Cert
	// Trust has the CAs and CRLs.
	Trust Trust
	// CAOnly is set if there are meant to be no Certs.
	CAOnly bool
	// NotReady is why some of Certs are Unready, or why a source of CAs alone is.
	NotReady error
}

// Wrap is the function wrap of package provider, which sets it. Package engine
// gives it its type again. That type cannot be named here without an import cycle.
var Wrap any

// Signal leaves a request in a channel with room for one, so that bursts coalesce.
func Signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

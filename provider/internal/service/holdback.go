package service

import (
	"bytes"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// whyHeldBack says why current stays in service in place of its renewal, or
// returns "" if the renewal is to be served. The newest certificate is served
// unless it cannot work while the current one can. The paths of both must lead
// to the CAs that the source has now.
func whyHeldBack(current, renewal engine.Cert, now time.Time) string {
	currentStatus := current.Path.Fitness(now)
	if currentStatus == selector.Unfit {
		return ""
	}
	// An expired cross-certificate stops no client that trusts the newer root,
	// and such a client may refuse the current certificate.
	if renewal.Path.Fitness(now) < currentStatus && !renewal.Path.MayOnlyLackCrossCertificate(now) {
		return renewal.Path.Problem(now)
	}
	if bytes.Equal(renewal.Chain[0].RawIssuer, current.Chain[0].RawIssuer) {
		if missing := renewal.Path.MissingIntermediate(current.Path, now); missing != nil {
			return "comes without its intermediate " + trust.Name(missing) + ": write the full chain"
		}
	}
	return ""
}

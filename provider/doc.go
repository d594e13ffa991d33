// Package provider keeps TLS certificates current and chooses among them.
//
// Make a [CertificateProvider] with one of the packages file, poll, secret or
// rotator, put it in a [tls.Config] with [ServerTLS], and run its Start method:
//
//	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "tls.crt", Key: "tls.key"}}})
//	if err != nil {
//		return err
//	}
//	go certs.Start(ctx)
//	config := &tls.Config{}
//	provider.ServerTLS(certs)(config)
//
// [Chain] falls back from one provider to another, [Select] tunes the choice
// among several certificates, and [WithClientCAs] and [ClientConfig] add mutual
// TLS. This package imports neither Kubernetes clients nor Prometheus.
//
// # What is served
//
// A chain is served as one version of its source had it, put in order. The newest
// version is served, unless it cannot work while its predecessor can. So the
// predecessor stays in service, with [ReasonRenewalHeldBack], if the renewal:
//
//   - is expired or not valid yet, or its own issuer is, or any certificate on its
//     way to a CA of the source is;
//   - has a key or a size that crypto/tls refuses;
//   - comes alone, under the same issuer name as a predecessor that came with that
//     intermediate, and the source's CAs do not verify it;
//   - has that issuer name, and lacks an intermediate by which the source's CAs
//     verify the predecessor.
//
// An intermediate that is out of date is a warning, and does not fail readiness,
// since it may be a cross-certificate that clients never need. Where the source's
// CAs verify the chain without it, it counts for nothing.
//
// If a renewal's extended key usage rules out servers or clients, the last
// certificate that had that usage serves them until it expires. A provider reports
// on a usage only after the first handshake that needed it.
//
// All of this is kept in memory, so a restart serves what the source holds.
//
// # What is reported
//
// Whatever deserves attention is a [Condition] in the provider's [Snapshot]. The
// log has each one when it appears and when it clears, at most 16 of a reason at a
// time. A source logs each certificate that it puts in service. A [Chain] or
// [Select] logs when the certificate for a client with no name changes.
//
// # Your own source
//
// To read certificates from somewhere new, give a [Source] to [New], or a fetch
// function to poll.New. Parsing, comparing, retrying and reporting are done for
// you. A source can add to the report through the fields of its [Content].
//
// A panic in a [Source], a hook or a logger is not recovered. It ends the program,
// unless it happens under your own call of a constructor or of Reload.
package provider

package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
)

func serve(ctx context.Context, certs source, address *net.TCPAddr) error {
	go func() { check(certs.Start(ctx)) }()
	server := &http.Server{Addr: address.String(), TLSConfig: &tls.Config{GetCertificate: certs.GetCertificate}}
	return server.ListenAndServeTLS("", "")
}

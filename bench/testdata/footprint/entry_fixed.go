package main

import (
	"context"
	"crypto/tls"
	"os"
)

// fixed is the baseline: a certificate that never reloads.
type fixed struct{ cert tls.Certificate }

func open() (source, error) {
	cert, err := tls.LoadX509KeyPair(os.Getenv("CERT_FILE"), os.Getenv("KEY_FILE"))
	return &fixed{cert}, err
}

func (f *fixed) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &f.cert, nil }

func (*fixed) Start(context.Context) error { return nil }

// Package grpc shows mutual TLS for gRPC, with certificates and CAs that change
// while it runs. It is a module of its own, so that livecert does not depend on gRPC.
package grpc

import (
	"crypto/tls"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/livecert/livecert/provider"
)

// NewServer serves the certificate of certs, and admits clients under its CAs.
func NewServer(certs provider.CertificateProvider) *grpc.Server {
	config := &tls.Config{}
	provider.ServerTLS(certs, provider.WithClientCAs(certs))(config)
	return grpc.NewServer(grpc.Creds(credentials.NewTLS(config)))
}

// NewClient presents the certificate of certs, and trusts its CAs.
//
// serverName is what the server's certificate must cover. It may be empty if
// target has a host name, but not if target is an IP address: then give the name
// of the pod's Service, or the address again if the certificate lists it.
func NewClient(target, serverName string, certs provider.CertificateProvider) (*grpc.ClientConn, error) {
	config, err := provider.ClientConfig(provider.ClientOptions{
		Base:         &tls.Config{ServerName: serverName},
		Certificates: certs,
		RootCAs:      certs,
	})
	if err != nil {
		return nil, err
	}
	return grpc.NewClient(target, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

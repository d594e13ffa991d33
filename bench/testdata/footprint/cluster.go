package main

import (
	"os"

	"k8s.io/client-go/rest"
)

func clusterConfig() *rest.Config {
	return &rest.Config{Host: os.Getenv("API_HOST"), TLSClientConfig: rest.TLSClientConfig{
		CAData: []byte(os.Getenv("API_CA")), CertData: []byte(os.Getenv("API_CERT")), KeyData: []byte(os.Getenv("API_KEY")),
	}}
}

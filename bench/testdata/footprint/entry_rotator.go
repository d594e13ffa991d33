package main

import (
	"os"

	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/rotator"
)

func open() (source, error) {
	return rotator.New(clusterConfig(), rotator.Options{
		Secret:   types.NamespacedName{Namespace: os.Getenv("NAMESPACE"), Name: "own-" + os.Getenv("SECRET")},
		DNSNames: []string{os.Getenv("DNS_NAME")},
	})
}

package main

import (
	"os"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
)

func open() (source, error) {
	return certwatcher.New(os.Getenv("CERT_FILE"), os.Getenv("KEY_FILE"))
}

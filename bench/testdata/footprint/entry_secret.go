package main

import (
	"os"

	"github.com/livecert/livecert/provider/secret"
)

func open() (source, error) {
	return secret.New(clusterConfig(), secret.Options{Namespace: os.Getenv("NAMESPACE"), Names: []string{os.Getenv("SECRET")}})
}

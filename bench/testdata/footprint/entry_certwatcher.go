package main

import (
	"os"

	"github.com/livecert/livecert/certwatcher"
)

func open() (source, error) {
	return certwatcher.New(os.Getenv("CERT_FILE"), os.Getenv("KEY_FILE"))
}

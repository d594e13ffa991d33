package main

import (
	"os"

	"github.com/livecert/livecert/provider/file"
)

func open() (source, error) {
	return file.New(file.Options{Pairs: []file.Pair{{Cert: os.Getenv("CERT_FILE"), Key: os.Getenv("KEY_FILE")}}})
}

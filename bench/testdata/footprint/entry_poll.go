package main

import (
	"os"

	"github.com/livecert/livecert/provider/poll"
)

func open() (source, error) {
	return poll.NewFiles(poll.FileOptions{Pairs: []poll.Pair{{Cert: os.Getenv("CERT_FILE"), Key: os.Getenv("KEY_FILE")}}})
}

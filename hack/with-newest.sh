#!/usr/bin/env bash
# Runs a command with the newest supported dependencies in place of the oldest,
# which go.mod names. It leaves go.mod alone.
set -euo pipefail

controller_runtime=v0.25.3
kubernetes=v0.37.2

cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p .cache/newest
cp go.mod go.sum .cache/newest/
GOFLAGS="$(go env GOFLAGS) -modfile=$PWD/.cache/newest/go.mod"
export GOFLAGS

go get "sigs.k8s.io/controller-runtime@$controller_runtime" \
	k8s.io/{api,apiextensions-apiserver,apimachinery,client-go}@"$kubernetes"
go mod tidy
go list -m sigs.k8s.io/controller-runtime k8s.io/client-go
exec "$@"

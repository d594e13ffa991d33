#!/usr/bin/env bash
# Runs a command with the newest supported dependencies in place of the oldest,
# which go.mod names. It changes no go.mod.
#
# The nested modules join the same workspace, where all get one set of versions,
# so that Kubernetes is compiled once for them all.
set -euo pipefail

controller_runtime=v0.25.3
kubernetes=v0.37.2
fsnotify=v1.10.1

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
# Each run has its own, since several may overlap.
workspace="$(mktemp -d)"
trap 'rm -rf "$workspace"' EXIT
(
	cd "$workspace"
	export GOWORK=off
	go mod init newest 2>/dev/null
	go mod edit -require="sigs.k8s.io/controller-runtime@$controller_runtime" \
		-require="github.com/fsnotify/fsnotify@$fsnotify" \
		-require=k8s.io/{api,apiextensions-apiserver,apimachinery,apiserver,client-go,component-base}@"$kubernetes"
	export GOWORK=""
	go work init . "$root"
	go work use -r "$root/bench" "$root/examples"
)
export GOWORK="$workspace/go.work"

"$@"

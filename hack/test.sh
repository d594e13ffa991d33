#!/usr/bin/env bash
# Runs go test under the race detector, with a real control plane if one can be
# had. Its arguments go to go test.
set -euo pipefail

if assets="$("$(dirname "${BASH_SOURCE[0]}")/envtest.sh")"; then
	export KUBEBUILDER_ASSETS="$assets"
elif [[ "${CI:-}" == true ]]; then
	echo "test.sh: CI must run the tests that need kube-apiserver and etcd" >&2
	exit 1
else
	unset KUBEBUILDER_ASSETS
	# Last, where it is seen.
	trap 'echo "SKIPPED: every test that needs a real API server (most of test/), for want of kube-apiserver and etcd" >&2' EXIT
fi

# make lint vets. Here it would first analyse all of Kubernetes.
go test -race -vet=off -timeout 30m "$@"

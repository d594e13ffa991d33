#!/usr/bin/env bash
# Prints the directory that holds kube-apiserver and etcd, and fetches them
# first if need be. Tests find a fetched copy by themselves. Exits with 1 if
# there are none to be had.
set -euo pipefail

kubernetes_version=1.34.3
# setup-envtest has builds of only some patch releases.
envtest_version=1.34.1
setup_envtest=sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.24.1

cache="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.cache/envtest"

usable() { [[ -x "$1/kube-apiserver" && -x "$1/etcd" ]]; }

from_conda_forge() {
	command -v micromamba >/dev/null || return 1
	micromamba create --yes --quiet --prefix "$cache/conda" --override-channels --channel conda-forge \
		"kubernetes-server=$kubernetes_version" etcd >&2 || return 1
	echo "$cache/conda/bin"
}

from_setup_envtest() {
	go run "$setup_envtest" use "$envtest_version" --bin-dir "$cache/setup-envtest" -p path
}

if [[ -n "${KUBEBUILDER_ASSETS:-}" ]]; then
	if ! usable "$KUBEBUILDER_ASSETS"; then
		echo "envtest.sh: KUBEBUILDER_ASSETS ($KUBEBUILDER_ASSETS) lacks kube-apiserver or etcd" >&2
		exit 1
	fi
	echo "$KUBEBUILDER_ASSETS"
	exit
fi

wanted="$kubernetes_version $envtest_version"
if ! usable "$cache/bin" || [[ "$(cat "$cache/version" 2>/dev/null)" != "$wanted" ]]; then
	mkdir -p "$cache"
	for fetch in from_conda_forge from_setup_envtest; do
		if fetched="$("$fetch")" && usable "$fetched"; then
			# Relative, so that the checkout can move, and last, so that a
			# half-finished fetch is never used.
			ln -sfn "${fetched#"$cache/"}" "$cache/bin"
			echo "$wanted" >"$cache/version"
			break
		fi
	done
fi

if ! usable "$cache/bin"; then
	echo "envtest.sh: could not get kube-apiserver and etcd through micromamba or setup-envtest; set KUBEBUILDER_ASSETS to a directory that has them" >&2
	exit 1
fi
echo "$cache/bin"

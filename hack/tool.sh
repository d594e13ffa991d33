#!/usr/bin/env bash
# Prints the path of a pinned tool, and installs it under .cache first if need
# be. The pins are here, not in go.mod, so that users do not inherit them.
set -euo pipefail

name="${1:?usage: tool.sh NAME}"
# A tool comes from the first of its packages that can be had.
program="$name" conda="" package="" debs=""
case "$name" in
benchstat) version=v0.0.0-20260929162123-406019bb8b68 package=golang.org/x/perf/cmd/benchstat ;;
controller-gen) version=v0.22.0 package=sigs.k8s.io/controller-tools/cmd/controller-gen ;;
golangci-lint) version=v2.12.2 conda=golangci-lint package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
helm3) version=v3.19.0 conda=kubernetes-helm package=helm.sh/helm/v3/cmd/helm program=helm ;;
helm4) version=v4.2.0 conda=kubernetes-helm package=helm.sh/helm/v4/cmd/helm program=helm ;;
kubebuilder) version=v4.16.0 package=sigs.k8s.io/kubebuilder/v4 ;;
kustomize) version=v5.8.1 conda=kustomize package=sigs.k8s.io/kustomize/kustomize/v5 ;;
# conda-forge's prometheus lacks it, and go install refuses its module.
promtool) version=debian debs="promtool prometheus" ;;
*)
	echo "tool.sh: unknown tool $name" >&2
	exit 1
	;;
esac

prefix="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.cache/tools/$name-$version"

# Most of these take minutes to compile, so a ready build comes first.
from_conda_forge() {
	[[ -n "$conda" ]] && command -v micromamba >/dev/null &&
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$conda=${version#v}"
}

from_source() { [[ -n "$package" ]] && GOBIN="$prefix/bin" go install "$package@$version"; }

# Unpacked, not installed, which needs no root and starts no server.
from_debian() (
	for deb in $debs; do
		mkdir -p "$prefix" && cd "$prefix" && apt-get download -qq "$deb" 2>/dev/null &&
			dpkg-deb --extract "$deb"_*.deb . && ln -sfn usr/bin bin && return
	done
	return 1
)

if [[ -x "$prefix/bin/$program" ]] || { from_conda_forge || from_source || from_debian; } >&2; then
	echo "$prefix/bin/$program"
elif ! command -v "$program"; then
	echo "tool.sh: could not install $name $version; put $program on the PATH" >&2
	exit 1
fi

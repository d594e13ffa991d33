#!/usr/bin/env bash
# Prints the path of a pinned tool, and installs it under .cache first if need
# be. The pins are here, not in go.mod, so that users do not inherit them.
set -euo pipefail

name="${1:?usage: tool.sh NAME}"
case "$name" in
golangci-lint) package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint version=v2.12.2 ;;
apidiff) package=golang.org/x/exp/cmd/apidiff version=v0.0.0-20261121134650-e1094eeca1b5 ;;
benchstat) package=golang.org/x/perf/cmd/benchstat version=v0.0.0-20260929162123-406019bb8b68 ;;
*)
	echo "tool.sh: unknown tool $name" >&2
	exit 1
	;;
esac

prefix="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.cache/tools/$name-$version"

# The linter takes minutes to compile, so a ready build is worth trying first.
from_conda_forge() {
	[[ "$name" == golangci-lint ]] && command -v micromamba >/dev/null &&
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$name=${version#v}"
}

if [[ ! -x "$prefix/bin/$name" ]]; then
	{ from_conda_forge || GOBIN="$prefix/bin" go install "$package@$version"; } >&2
fi
echo "$prefix/bin/$name"

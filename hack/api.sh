#!/usr/bin/env bash
# Fails if a name that the last release's manual showed has gone or changed,
# unless CHANGELOG.md gives its upgrade step.
set -euo pipefail

released=c3d2a5a78d65

cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

if ! git archive "$released" | tar -x -C "$scratch"; then
	echo "api.sh: commit $released is needed; in a shallow clone, run git fetch --unshallow" >&2
	exit 1
fi
go run ./hack/apicheck "$scratch" .
echo "the API keeps what the manual of $released shows, or CHANGELOG.md gives the step"

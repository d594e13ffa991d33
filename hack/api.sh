#!/usr/bin/env bash
# Fails if the exported API has changed in a way that would break a program
# written against the last release.
set -euo pipefail

released=fc671317ba08

cd "$(dirname "${BASH_SOURCE[0]}")/.."
module="$(go list -m)"
apidiff="$(hack/tool.sh apidiff)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

if ! git archive "$released" | tar -x -C "$scratch"; then
	echo "api.sh: commit $released is needed; in a shallow clone, run git fetch --unshallow" >&2
	exit 1
fi
(cd "$scratch" && "$apidiff" -m -w released.export "$module")

# apidiff exits with 0 whatever it finds, and names each internal package on stderr.
breaks="$("$apidiff" -m -incompatible "$scratch/released.export" "$module" 2> >(grep -v '^Ignoring internal package' >&2))"
if [[ -n "$breaks" ]]; then
	printf 'These changes would break programs written against %s:\n%s\n' "$released" "$breaks" >&2
	exit 1
fi
echo "the API is compatible with $released"

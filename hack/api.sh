#!/usr/bin/env bash
# Records the module's exported API, or checks the code against that record.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
module="$(go list -m)"
record=hack/api.export.gz
apidiff="$(hack/tool.sh apidiff)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

# compare [FLAG] prints how the code differs from the record. apidiff exits with
# 0 whatever it finds.
compare() {
	gzip --decompress --stdout "$record" >"$scratch/recorded"
	"$apidiff" -m "$@" "$scratch/recorded" "$module" 2> >(grep -v '^Ignoring internal package' >&2)
}

refuse() {
	if [[ -n "$2" ]]; then
		printf '%s\n%s\n' "$1" "$2" >&2
		exit 1
	fi
}

if [[ -f "$record" || "${1:-}" == check ]]; then
	breaks="$(compare -incompatible)"
	refuse "These changes would break programs that use livecert:" "$breaks"
fi

case "${1:-}" in
check)
	additions="$(compare)"
	refuse "These additions are not recorded, so nothing protects them. Run make record-api:" "$additions"
	echo "the API is as recorded"
	;;
record)
	# The record holds file positions, which must not depend on the machine.
	GOFLAGS="$(go env GOFLAGS) -trimpath" "$apidiff" -m -w "$scratch/new" "$module"
	gzip --best --no-name --stdout "$scratch/new" >"$record"
	;;
*)
	echo "usage: api.sh check|record" >&2
	exit 2
	;;
esac

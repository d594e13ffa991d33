#!/usr/bin/env bash
# Records the exported API of each public package, or checks the code against
# that record.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
command="${1:-}"
if [[ "$command" != check && "$command" != record ]]; then
	echo "usage: api.sh check|record" >&2
	exit 2
fi
module="$(go list -m)"
apidiff="$(hack/tool.sh apidiff)"
records=hack/api
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

refuse() {
	if [[ -n "$2" ]]; then
		printf '%s\n%s\n' "$1" "$2" >&2
		exit 1
	fi
}

packages="$(go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... | grep -vE "/internal(/|$)|^$module/bench")"
for package in $packages; do
	name="livecert${package#"$module"}"
	# A record holds file positions, which must not depend on the machine.
	GOFLAGS="$(go env GOFLAGS) -trimpath" "$apidiff" -w "$scratch/${name//\//.}.export" "$package"
done

# apidiff exits with 0 whatever it finds.
shopt -s nullglob
for record in "$records"/*.export; do
	name="$(basename "$record" .export)"
	[[ -f "$scratch/$name.export" ]] || refuse "This package is gone, which would break programs that use it:" "$name"
	breaks="$("$apidiff" -incompatible "$record" "$scratch/$name.export")"
	refuse "These changes to $name would break programs that use it:" "$breaks"
done

for current in "$scratch"/*.export; do
	record="$records/${current##*/}"
	additions="a new package"
	if [[ -f "$record" ]]; then
		additions="$("$apidiff" "$record" "$current")"
	fi
	if [[ "$command" == check ]]; then
		refuse "Nothing protects these additions to $(basename "$record" .export) until you run make record-api:" "$additions"
	elif [[ -n "$additions" ]]; then
		mkdir -p "$records"
		cp "$current" "$record"
	fi
done
echo "the API is as recorded"

#!/usr/bin/env bash
# Runs livecert's benchmarks and its peers', and prints them side by side.
#
#   COUNT=6      runs of each benchmark; benchstat needs 6 for its intervals
#   FILTER=SNI   a regular expression for the names in the table below
#   BENCHTIME=1x replaces every benchmark's own length, for a quick check
#
# Raw results are left in .cache/bench, beside the test binaries.
set -euo pipefail

count="${COUNT:-6}"
filter="${FILTER:-.}"
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
out="$root/.cache/bench"

# Name, packages, length of one run, number of runs, and benchstat's columns.
benchmarks=(
	"GetCertificate   bench       200ms $count /impl"
	"AllCores         bench       300ms $count /impl"
	"SNI              bench,peers 300ms $count /impl"
	"Select           bench       200ms $count /names"
	"KubeletSwap      bench       500x  $count /impl"
	"SecretWrite      bench       300x  $count /impl"
	"OneOfManyPairs   bench       20x   $count /impl"
	"BusyAncestor     bench       3x    $count /impl"
	"LimitedClient    bench       1x    1      /impl"
	"OutageLog        bench       1x    1      /secrets"
	"Throttled        bench       1x    1      /impl"
	"IdlePoll         bench       250x  $count /impl"
	"Handshake        bench       1000x $count /impl"
	"Revocation       bench       1000x $count /serials"
	"ManyTargets      bench       1x    1      /impl"
	"LargeCRDs        bench       1x    1      /impl"
	"RotatorHandshake peers       1000x $count /impl"
	"Rotation         peers       1x    1      /impl"
	"OutsideIssuer    peers       1x    1      /impl"
	"Footprint        bench       1x    1      /in"
)
# These are measured once, so benchstat must not look for a spread.
single_units=(load-s log-bytes requests watches-lost failed/op admissions/op binary-bytes live-bytes resident-bytes goroutines
	one-client-s install-s add-ca-s patches/object in-flight errors added-resident-bytes added-heap-bytes)

fail() {
	echo "bench.sh: $*" >&2
	exit 1
}

directory_of() { if [[ "$1" == peers ]]; then echo "$root/bench/peers"; else echo "$root/bench"; fi; }

[[ "$count" =~ ^[1-9][0-9]*$ ]] || fail "COUNT must be a positive number, not '$count'"
selected=()
for benchmark in "${benchmarks[@]}"; do
	if [[ "${benchmark%% *}" =~ $filter ]]; then selected+=("$benchmark"); fi
done
((${#selected[@]})) || fail "FILTER '$filter' matches none of: ${benchmarks[*]%% *}"

benchstat="$("$root/hack/tool.sh" benchstat)"

if KUBEBUILDER_ASSETS="$("$root/hack/envtest.sh")"; then
	export KUBEBUILDER_ASSETS
else
	unset KUBEBUILDER_ASSETS
	echo "bench.sh: leaving out whatever needs an API server" >&2
fi

# Everything is compiled first, so that no compiler runs beside a measurement.
mkdir -p "$out"
for package in bench peers; do
	if [[ "${selected[*]}" == *"$package"* ]]; then
		go -C "$(directory_of "$package")" test -c -o "$out/$package.test"
	fi
done

for benchmark in "${selected[@]}"; do
	read -r name packages length runs columns <<<"$benchmark"
	results="$out/$name.txt"
	printf 'Unit %s assume=exact\n' "${single_units[@]}" >"$results"
	for package in ${packages//,/ }; do
		if ! (cd "$(directory_of "$package")" && "$out/$package.test" -test.run '^$' -test.bench "^Benchmark$name\$" \
			-test.benchtime "${BENCHTIME:-$length}" -test.count "$runs") >>"$results" 2>"$out/$name.log"; then
			cat "$results" "$out/$name.log" >&2
			fail "Benchmark$name failed"
		fi
	done
	printf '\n== %s\n' "$name"
	if grep -q '^Benchmark' "$results"; then
		"$benchstat" -table '' -ignore goos,goarch,pkg,cpu -col "$columns" "$results" | grep -v geomean
	else
		echo "skipped: it needs Linux or an API server"
	fi
done

#!/usr/bin/env bash
# Installs the last commit into scratch modules, from a git URL and from a
# module zip, and checks that each serves a rotated certificate and stays on the
# oldest supported controller-runtime. Installs the command too.
set -euo pipefail

module=github.com/livecert/livecert
runtime=sigs.k8s.io/controller-runtime
oldest=v0.23.3

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
commit="$(git -C "$root" rev-parse HEAD)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
export GOWORK=off

# use NAME VERSION
use() (
	mkdir "$scratch/$1"
	cd "$scratch/$1"
	cp "$root/hack/consumer/main.go" .
	go mod init example.com/operator
	go get "$runtime@$oldest"
	go get "$module@$2"
	go mod tidy
	selected="$(go list -m -f '{{.Version}}' "$runtime")"
	if [[ "$selected" != "$oldest" ]]; then
		echo "check-install.sh: adding livecert moved controller-runtime from $oldest to $selected" >&2
		exit 1
	fi
	go run .
	echo "installed from $1, on controller-runtime $selected"
)

# install_command NAME PACKAGE
install_command() {
	GOBIN="$scratch/$1-bin" go install "$2"
	"$scratch/$1-bin/livecert" check --help >/dev/null 2>&1
	status=0
	"$scratch/$1-bin/livecert" nonsense >/dev/null 2>&1 || status=$?
	if ((status != 2)); then
		echo "check-install.sh: livecert nonsense exited with $status, not 2" >&2
		exit 1
	fi
	echo "installed the command from $1"
}

(
	export GOPRIVATE="$module" GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$root.insteadOf" GIT_CONFIG_VALUE_0="https://$module"
	use git "$commit"
	install_command git "$module/cmd/livecert@$commit"
)

git clone --quiet "$root" "$scratch/clone"
(cd "$scratch/clone" && install_command clone ./cmd/livecert)

# The module cache keeps a version for good, so each commit needs its own.
version="v0.0.0-zip.g$commit"
versions="$scratch/proxy/$module/@v"
mkdir -p "$versions"
# As in a real module zip, nested modules are left out.
mapfile -t nested < <(git -C "$root" ls-files '*/go.mod' | sed 's|^|:!|; s|/go.mod$||')
git -C "$root" archive --format=zip --prefix="$module@$version/" --output="$versions/$version.zip" "$commit" -- . "${nested[@]}"
git -C "$root" show "$commit:go.mod" >"$versions/$version.mod"
echo "{\"Version\":\"$version\"}" >"$versions/$version.info"
echo "$version" >"$versions/list"
GOPROXY="file://$scratch/proxy,$(go env GOPROXY)" GONOSUMDB="$module" use zip "$version"

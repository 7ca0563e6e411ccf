#!/usr/bin/env bash
# The steps of `make golden` that need no cluster: `record.sh copy|pin RELEASE`.
set -euo pipefail
cd "$(dirname "$0")"
release=$2
repository=$(cd ../../.. && pwd)

copy() {
	if [ ! -d "$release" ]; then
		# What is written by hand starts as the latest release's.
		latest=$(printf '%s\n' *.sha256 | sort -V | tail -1)
		mkdir "$release"
		tar -cC "${latest%.sha256}" guests/{go,js,python} chart/uses command-lines.txt routes.json | tar -xC "$release"
	fi
	cd "$release"
	rm -rf wit sdk
	cp -R "$repository/wit" .
	cp "$repository"/deploy/chart/values.{yaml,schema.json} chart
	mkdir -p sdk guests/rust
	cp -R "$repository"/tests/conformance/{cases,crd.yaml,module.yaml} sdk
	install -m 644 "$WASMFLEET_GUESTS"/examples/{controller,policy}.wasm guests/rust
}

pin() {
	find "$release" -type f | LC_ALL=C sort | xargs sha256sum >"$release.sha256"
}

if [[ ! $release =~ ^[0-9]+(\.[0-9]+)+$ ]]; then
	echo 'error: name the release, as in: make golden RELEASE=0.2' >&2
	exit 1
elif [ -e "$release.sha256" ]; then
	echo "error: release $release is recorded already" >&2
	exit 1
fi
case $1 in
copy) copy ;;
pin) pin ;;
*) exit 2 ;;
esac

#!/usr/bin/env bash
# The steps of `make freeze` that need no cluster: `freeze.sh copy|build|pin RELEASE`.
set -euo pipefail
cd "$(dirname "$0")"
release=$2
repository=$(cd ../.. && pwd)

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
	# The conformance guests, without their links to today's SDKs and cases.
	mkdir sdk
	(cd "$repository/tests/conformance" && git ls-files | grep -vE '\.md$|\.gitignore$|/(sdk|cases|module.yaml)$' | tar -chT -) |
		tar -xC sdk
	sed -i "s/^name = .*/name = \"promise-sdk-${release//./-}\"/; s/^description = .*/description = \"Calls of the SDK of release $release\"/; /^crate-type/d" \
		sdk/rust/Cargo.toml
	# A later SDK may deprecate what this one offered.
	sed -i 's/^\[lints\]/[lints.rust]/; s/^workspace = true/deprecated = "allow"/; s/^test = false/&\ndoctest = false/' sdk/rust/Cargo.toml
}

# The paths that panics name would tell of this machine and its registry.
build() {
	local flags=("--remap-path-prefix=$repository=.") crates built
	for crates in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do flags+=("--remap-path-prefix=$crates=crates"); done
	built=$WASMFLEET_CACHE/target-of-freezing
	CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") cargo build --profile guest --target-dir "$built" \
		--target wasm32-unknown-unknown -p conformance -p promise-guests --lib --examples
	mkdir -p "$release/guests/rust"
	install -m 644 "$built"/wasm32-unknown-unknown/guest/examples/{controller,policy}.wasm "$release/guests/rust"
}

pin() {
	find "$release" -type f | LC_ALL=C sort | xargs sha256sum >"$release.sha256"
}

if [[ ! $release =~ ^[0-9]+(\.[0-9]+)+$ ]]; then
	echo 'error: name the release, as in: make freeze RELEASE=0.2' >&2
	exit 1
elif [ -e "$release.sha256" ]; then
	echo "error: release $release is frozen already" >&2
	exit 1
fi
case $1 in
copy) copy ;;
build) build ;;
pin) pin ;;
*) exit 2 ;;
esac

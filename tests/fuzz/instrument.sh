#!/bin/sh
# As RUSTC_WORKSPACE_WRAPPER, it gives our own crates the coverage counters that guide libFuzzer, and leaves the
# dependencies as they were built for the tests.
case " $* " in
*" build_script_build "*) exec "$@" ;;
esac
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
	-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
	-Cllvm-args=-sanitizer-coverage-trace-compares

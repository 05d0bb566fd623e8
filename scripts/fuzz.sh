#!/bin/bash
# Runs libFuzzer targets one after another, each for so many seconds of processor time.
# usage: fuzz.sh BUILD SECONDS [TARGET...]
set -euo pipefail

build=$1
seconds=$2
shift 2
targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <(basename -s _fuzz.c tests/fuzz/*_fuzz.c)

# The targets write files for every input, so they work in memory.
TMPDIR=$(mktemp -d -p /dev/shm kiln-fuzz-XXXXXX)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR CMOCKA_TEST_ABORT=1 UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=quarantine_size_mb=32
export LSAN_OPTIONS=suppressions=$PWD/tests/support/leaks.supp:print_suppressions=0

for target in "${targets[@]}"; do
    found=$build/fuzz/corpus/$target
    log=$build/fuzz/$target.log
    mkdir -p "$found"
    folders=("$found" "$build/fuzz/seeds/$target")
    [ ! -d "tests/fuzz/corpus/$target" ] || folders+=("tests/fuzz/corpus/$target")

    # libFuzzer's own limit is on the clock, and so shrinks on a busy machine.
    TIMEFORMAT="$target: %0U s user, %0S s system"
    status=0
    time (
        ulimit -S -c 0 -t "$seconds"
        "$build/tests/${target}_fuzz" -timeout=120 -malloc_limit_mb=1024 -rss_limit_mb=4096 \
            -max_len=32768 -entropic_scale_per_exec_time=1 -print_final_stats=1 \
            -artifact_prefix="$build/fuzz/$target-" "${folders[@]}" >"$log" 2>&1
    ) || status=$?
    if [ $status != 0 ]; then
        grep -v '^#[0-9]' "$log" | tail -n 60
        exit 1
    fi
    grep -E '^#[0-9]' "$log" | tail -n 1 | grep -oE 'cov: [0-9]+'
    grep -F executed_units "$log"
done

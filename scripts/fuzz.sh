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

# Runs $1 for $2 seconds, and prints how many it took. libFuzzer's own limit is on the clock, and so
# shrinks on a busy machine.
run() {
    local folders=("$build/fuzz/corpus/$1" "$build/fuzz/seeds/$1") TIMEFORMAT='%0U + %0S'
    mkdir -p "${folders[0]}"
    [ ! -d "tests/fuzz/corpus/$1" ] || folders+=("tests/fuzz/corpus/$1")
    time (
        ulimit -S -c 0 -t "$2"
        "$build/tests/$1_fuzz" -timeout=120 -malloc_limit_mb=1024 -rss_limit_mb=4096 \
            -max_len=32768 -entropic_scale_per_exec_time=1 -print_final_stats=1 \
            -artifact_prefix="$build/fuzz/$1-" "${folders[@]}" >"$log" 2>&1
    )
}

# Did it crash in the very code of libonnx or the runtime? See docs/internals/testing.md.
is_upstream() {
    grep -aqE 'AddressSanitizer: (SEGV|FPE)' "$log" &&
        grep -am1 '^ *#0 ' "$log" | grep -qE 'libonnx| onnx::'
}

for target in "${targets[@]}"; do
    log=$build/fuzz/$target.log
    used=0 inputs=0 failed=1
    while [ $failed = 1 ] && [ $used -lt "$seconds" ]; do
        took=$(run "$target" $((seconds - used)) 2>&1) && failed=0
        if [ $failed = 1 ] && ! is_upstream; then
            grep -av '^#[0-9]' "$log" | tail -n 80
            echo "$target: failed after $((used + took)) s"
            exit 1
        fi
        [ $failed = 0 ] || echo "$target: crashes ONNX's own code: $(awk '/Test unit/ {print $NF}' "$log")"
        used=$((used + took))
        inputs=$((inputs + $(awk '/executed_units/ {print $2}' "$log")))
    done
    echo "$target: $used s, $inputs inputs, $(grep -aoE 'cov: [0-9]+' "$log" | tail -n 1)"
done

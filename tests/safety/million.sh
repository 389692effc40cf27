#!/usr/bin/env bash
# A million random graphs against the plain Rust reference: half on the CPU and half on the strict device, side by side.
# Usage: tests/safety/million.sh [GRAPHS [FIRST_SEED]]
set -euo pipefail
cd "$(dirname "$0")/../.."

half=$((${1:-1000000} / 2))
seed=${2:-1000000}
build=(cargo test -p ggml-rs --test wrapper --no-run --message-format json-render-diagnostics)
binary=$("${build[@]}" | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')

try_graphs() {
    TIMEFORMAT="$1 took %0R s, with %0U s of user and %0S s of system time"
    time GGML_TEST_DEVICE=$1 GGML_RANDOM_SEED=$2 GGML_RANDOM_GRAPHS=$half GGML_RANDOM_KEEP_GOING=1 \
        "$binary" random::graphs --exact --nocapture --quiet
}

status=0
try_graphs cpu "$seed" &
try_graphs strict $((seed + half)) || status=1
wait $! || status=1
exit $status

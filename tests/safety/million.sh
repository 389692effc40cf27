#!/usr/bin/env bash
# A million random graphs against the plain Rust reference: half on the CPU and half on the strict device.
# Usage: tests/safety/million.sh [GRAPHS [FIRST_SEED]]
set -euo pipefail
cd "$(dirname "$0")/../.."

half=$((${1:-1000000} / 2))
seed=${2:-1000000}
tests=(cargo test --quiet -p ggml-rs --test wrapper)
"${tests[@]}" --no-run

status=0
for device in cpu strict; do
    SECONDS=0
    GGML_TEST_DEVICE=$device GGML_RANDOM_GRAPHS=$half GGML_RANDOM_SEED=$seed GGML_RANDOM_KEEP_GOING=1 \
        nice "${tests[@]}" -- random::graphs --exact --nocapture || status=1
    echo "$device took $SECONDS s"
    seed=$((seed + half))
done
exit $status

#!/usr/bin/env bash
# The wrapper's tests under valgrind, with the processes that they start. Any invalid access, use of an uninitialised
# value or definite leak fails it. Arguments pick tests; with none, it runs all but `extremes`, which is slow here.
set -euo pipefail
cd "$(dirname "$0")/../.."

[ $# -gt 0 ] || set -- --skip extremes
command -v valgrind >/dev/null || { echo "valgrind is not installed" >&2; exit 1; }

# A native ggml may use AVX-512, which valgrind lacks.
build=(cargo test -p ggml-rs --features portable --test wrapper --no-run --message-format json-render-diagnostics)
binary=$("${build[@]}" | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')

logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# Valgrind runs one thread at a time, and ggml's spin while they wait, so they must take fair turns.
status=0
(cd ggml-rs && GGML_RANDOM_GRAPHS=${GGML_RANDOM_GRAPHS:-1500} valgrind --fair-sched=yes --trace-children=yes \
    --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite --log-file="$logs/%p" \
    "$binary" --test-threads=1 "$@") || status=1

processes=0
for log in "$logs"/*; do
    processes=$((processes + 1))
    grep -q 'ERROR SUMMARY: 0 errors' "$log" || { cat "$log" >&2; status=1; }
done
echo "valgrind watched $processes processes: $([ $status = 0 ] && echo no errors || echo FAILED)"
exit $status

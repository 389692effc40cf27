#!/usr/bin/env bash
# The tests of our own kernels and of the wrapper under valgrind, with the processes that they start. Any invalid access, use
# of an uninitialised value or definite leak fails it. Arguments pick tests; with none, it runs all but `extremes`, which is
# slow here.
set -euo pipefail
cd "$(dirname "$0")/../.."

[ $# -gt 0 ] || set -- --skip extremes
command -v valgrind >/dev/null || { echo "valgrind is not installed" >&2; exit 1; }

# A native ggml may use AVX-512, which valgrind lacks.
build() {
    cargo test -p ggml-rs --features portable "$@" --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}
# In a graph, tensors lie side by side in one buffer. The unit tests give a kernel each operand in a block of its own, whose
# ends valgrind knows.
units=$(build --lib)
wrapper=$(build --test wrapper)
# Named, so that it is an error if valgrind hides them.
[ "$(uname -m)" != x86_64 ] || export GGML_RS_KERNELS=${GGML_RS_KERNELS:-avx2}
export GGML_RANDOM_GRAPHS=${GGML_RANDOM_GRAPHS:-1500}

logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# Valgrind runs one thread at a time, and ggml's spin while they wait, so they must take fair turns. By default it would
# forgive an aligned vector that is only partly inside its block.
check() {
    (cd ggml-rs && valgrind --fair-sched=yes --trace-children=yes --partial-loads-ok=no \
        --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite --log-file="$logs/%p" \
        --suppressions=../tests/safety/memcheck.supp --num-callers=30 "$@" --test-threads=1)
}
status=0
PROPTEST_CASES=${PROPTEST_CASES:-50} check "$units" "$@" || status=1
check "$wrapper" "$@" || status=1

processes=0
for log in "$logs"/*; do
    processes=$((processes + 1))
    grep -q 'ERROR SUMMARY: 0 errors' "$log" || { cat "$log" >&2; status=1; }
done
echo "valgrind watched $processes processes: $([ $status = 0 ] && echo no errors || echo FAILED)"
exit $status

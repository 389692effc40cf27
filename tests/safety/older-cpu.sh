#!/usr/bin/env bash
# Runs a program on emulated older CPUs: it must name what is missing, not die on an illegal instruction.
#
#   tests/safety/older-cpu.sh [FEATURE...]    portable or dynamic-backends; with none, the build of `cargo test --workspace`
#
# Needs qemu-user, on x86-64 Linux with AVX2. tests/platforms/cross.sh does the same for AArch64.
set -euo pipefail
cd "$(dirname "$0")/../.."
ulimit -c 0
features=" $* "
# The default is exactly what `cargo test --workspace` builds, or ggml would be compiled again.
selection=(--workspace)
(($# == 0)) || selection=(-p ggml-rs -p ggml-sys --features "${*/#/ggml-rs/}" --test sys)

built=$(cargo test --quiet "${selection[@]}" --no-run --message-format=json)
unchecked=$(grep -o '"executable":"[^"]*/sys-[^"]*' <<<"$built" | cut -d'"' -f4)
(($# == 0)) || cargo build --quiet -p ggml-rs -p ggml-sys --features "${*/#/ggml-rs/}" --example mlp
folder=${CARGO_TARGET_DIR:-target}/debug
export LD_LIBRARY_PATH=$folder

fail() { echo "FAILED: $1" >&2; exit 1; }

# Sets `said` and `status`.
emulate() {
    status=0
    said=$(qemu-x86_64 -cpu "$@" 2>&1) || status=$?
    said=$(grep -v '^qemu-x86_64: warning' <<<"$said" || true)
}

runs() {
    emulate "$1" "$folder/examples/mlp"
    [[ $status == 0 && $said == *'[0.0, 1.0, 1.0, 0.0]'* ]] || fail "$1 should run it, but: $status $said"
    echo "$1: runs"
}

# refuses CPU NAMED NOT_NAMED
refuses() {
    emulate "$1" "$folder/examples/mlp"
    [[ $status == 1 && $said == *" $2,"* && $said != *" $3,"* ]] || fail "$1 should lack $2 and not $3, but: $status $said"
    echo "$1: $said"
}

refuses Nehalem avx2 sse4.2
refuses Haswell,-xsave avx2 bmi2 # the CPU has AVX2, but no system could save its registers
if [[ $features == *' portable '* ]]; then
    runs Haswell
elif grep -qw avx512f /proc/cpuinfo; then
    refuses Haswell avx512f avx2
else
    echo "Haswell: not tried, as this machine has no AVX-512 to build for"
fi

if [[ $features != *' dynamic-backends '* ]]; then
    emulate Nehalem "$unchecked" the_cpu_back_end_is_linked
    [[ $status == 132 ]] || fail "without the check, ggml should die of SIGILL, but: $status $said"
    echo "Nehalem, without the check: illegal instruction"
fi

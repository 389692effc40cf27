#!/usr/bin/env bash
# Checks ggml-sys for other machines from this one: symbols renamed in Mach-O and COFF objects, and AArch64 under qemu.
#
# Needs Debian's clang, lld, llvm and g++-mingw-w64-x86-64-posix.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh
source tests/platforms/arm-linux.sh
# Debian has ld64.lld only there.
PATH=$PATH:$(llvm-config --bindir)

selection=(--quiet --locked -p ggml-sys -p ggml-rs)

# The ignored test runs this machine's cross compilers and linkers, which qemu lets it do.
QEMU_CPU=neoverse-n1 cargo test "${selection[@]}" --test sys -- --include-ignored
# arm.sh tests the kernels.
QEMU_CPU=neoverse-n1 cargo test "${selection[@]}" --lib -- --skip kernels::

cargo build "${selection[@]}" --example mlp
program=$CARGO_TARGET_DIR/aarch64-unknown-linux-gnu/debug/examples/mlp
qemu-aarch64 -cpu neoverse-n1 "$program" | grep XOR
said=$(qemu-aarch64 -cpu cortex-a53 "$program" 2>&1) && fail "it ran on a Cortex-A53"
grep 'built for a CPU with .*dotprod, fp16' <<<"$said" || fail "on a Cortex-A53: $said"

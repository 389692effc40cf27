#!/usr/bin/env bash
# Checks ggml-sys for other machines from this one: symbols renamed in Mach-O and COFF objects, and AArch64 under qemu.
#
# Needs Debian's clang, lld, llvm, g++-mingw-w64-x86-64-posix, g++-aarch64-linux-gnu and qemu-user.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh
oldest_rust
ulimit -c 0
# Debian has ld64.lld only there.
PATH=$PATH:$(llvm-config --bindir)

# A cross build needs only the baseline, so the toolchain file asks for more, as a native build on a newer CPU would.
export CMAKE_TOOLCHAIN_FILE=$PWD/tests/platforms/armv8.2.cmake QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{LINKER=aarch64-linux-gnu-gcc,RUNNER=qemu-aarch64}
selection=(--quiet --locked -p ggml-sys -p ggml-rs --target aarch64-unknown-linux-gnu)

# The ignored test runs this machine's cross compilers and linkers, which qemu lets it do.
QEMU_CPU=neoverse-n1 cargo test "${selection[@]}" --test sys -- --include-ignored
QEMU_CPU=neoverse-n1 cargo test "${selection[@]}" --lib

cargo build "${selection[@]}" --example mlp
program=$CARGO_TARGET_DIR/aarch64-unknown-linux-gnu/debug/examples/mlp
qemu-aarch64 -cpu neoverse-n1 "$program" | grep XOR
said=$(qemu-aarch64 -cpu cortex-a53 "$program" 2>&1) && fail "it ran on a Cortex-A53"
grep 'built for a CPU with .*dotprod, fp16' <<<"$said" || fail "on a Cortex-A53: $said"

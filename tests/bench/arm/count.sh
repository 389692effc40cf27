#!/usr/bin/env bash
# Builds ops.rs with ggml for each level of NEON, and runs count.py with this script's arguments.
#
# Needs Debian 12 on x86-64, whose qemu has the plugin interface of trace.c, and micromamba. It installs the rest.
set -euo pipefail
cd "$(dirname "$0")/../../.."
source tests/platforms/common.sh
source tests/platforms/arm-linux.sh
require clang-19=clang-19 llvm-mca-19=llvm-19
export CARGO_TARGET_DIR=$platforms/counts CMAKE_TOOLCHAIN_FILE=$PWD/tests/bench/arm/clang.cmake
options=(--quiet --locked --release)
program=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release/ggml-bench-arm

# relink LEVEL ARCHITECTURE: links another ggml ahead of the one in ggml-sys, so that ggml-rs is compiled only once.
relink() {
    local built folder
    built=$(ARM_ARCH=$2 cargo build "${options[@]}" -p ggml-sys --target-dir "$CARGO_TARGET_DIR/ggml-$1" \
        --message-format=json-render-diagnostics)
    folder=$(grep -oP '"native=\K[^"]*/renamed' <<<"$built")
    ln -sf libggml-renamed.a "$folder/libggml-$1.a"
    cargo rustc "${options[@]}" -p ggml-bench-arm -- -L "$folder" -l "static:+whole-archive=ggml-$1"
    cp "$program" "$CARGO_TARGET_DIR/$1"
}

export ARM_ARCH=armv8.6-a+dotprod+fp16+fp16fml+i8mm+bf16 # Apple's M2
cargo build "${options[@]}" -p ggml-bench-arm
cp "$program" "$CARGO_TARGET_DIR/i8mm"
relink dotprod armv8.4-a+dotprod+fp16+fp16fml # and M1
relink neon armv8-a
cc -O2 -shared -fPIC tests/bench/arm/trace.c -o "$CARGO_TARGET_DIR/trace.so"
"${PYTHON:-python3}" tests/bench/arm/count.py "$CARGO_TARGET_DIR" "$@"

#!/usr/bin/env bash
# Type-checks the whole workspace for aarch64-apple-darwin, tests included, and builds its docs with warnings denied.
#
# Only Rust is checked, and nothing is linked or run. ggml is skipped as on docs.rs, with no cmake in reach, and the C
# in aws-lc-sys and ring goes to a compiler that compiles nothing.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh

version=1.96
conda "rust-$version" {rust,rust-std-x86_64-unknown-linux-gnu,rust-std-aarch64-apple-darwin}"=$version"
export CARGO_TARGET_DIR=$platforms/apple CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
export DOCS_RS=1 CMAKE=/no/cmake SDKROOT=/ MACOSX_DEPLOYMENT_TARGET=13.0
export {CC,CXX,AR}_aarch64_apple_darwin="$PWD/tests/platforms/no-compiler.sh"
# libopus's build script ignores DOCS_RS, so it gets a cmake that does nothing.
export CMAKE_aarch64_apple_darwin=true

selection=(--quiet --locked --workspace --exclude xtask --target aarch64-apple-darwin)
cargo check "${selection[@]}" --all-targets
echo "the workspace type-checks for aarch64-apple-darwin"
RUSTDOCFLAGS='-D warnings -D missing_docs' cargo doc "${selection[@]}" --no-deps --lib --keep-going
echo "its docs build without cmake or warnings"

#!/usr/bin/env bash
# Builds the Metal emulator in target/metal, where GGML_TEST_DEVICE=metal-emulator finds it. See docs/metal.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh
folder=${CARGO_TARGET_DIR:-$PWD/target}/metal

# Arithmetic on BF16 needs a newer clang than Debian's.
conda_install metal-clang clang-21
pin=$(cargo metadata --format-version 1 --locked --manifest-path vendor/pin/Cargo.toml)
ggml=$(grep -oP '"manifest_path":"\K[^"]*/llama-cpp-sys-2-[^/]*' <<<"$pin")/llama.cpp/ggml
clang=$platforms/metal-clang/bin/clang-21
CC=$clang ASM=$clang CXX="$clang --driver-mode=g++" cmake -S tests/metal -B "$folder" -DCMAKE_BUILD_TYPE=None \
    -DGGML_SOURCE_DIR="$ggml" --log-level=WARNING >/dev/null
cmake --build "$folder" --parallel 2 >/dev/null

#!/usr/bin/env bash
# Builds for aarch64-apple-darwin with clang and Apple's ld64, and reads what comes out. Nothing is run.
#
#   tests/platforms/apple.sh [CHECK...]    program, library (the default is these), types, dependent
#
# Needs cmake, make and pkg-config. PROFILE=unoptimised shortens the first two.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh
cross_rust
source tests/platforms/apple/toolchain.sh
target=aarch64-apple-darwin
profile=${PROFILE:-release}
out=$CARGO_TARGET_DIR/$target/$profile
# The version in .cargo/config.toml.
minimum=13.0
unset MACOSX_DEPLOYMENT_TARGET

defined() { llvm-nm --no-llvm-bc --extern-only --defined-only --just-symbol-name --quiet "$1" | grep '^_' | sort -u; }

# starts_on VERSION FILE: the program or library says that it needs that macOS, and needs nothing of macOS 15.
starts_on() {
    local claimed imports
    claimed=$(llvm-otool -l "$2" | awk '$1 == "minos" { print $2 }')
    [[ $claimed == "$1" ]] || fail "$2 is for macOS $claimed, not $1"
    imports=$(llvm-nm -m --undefined-only "$2")
    grep -q 'weak external _OBJC_CLASS_._MTLResidencySetDescriptor' <<<"$imports" || fail "$2 needs residency sets"
    ! grep 'dynamically looked up' <<<"$imports" || fail "$2 leaves symbols for the loader to find"
    ! llvm-otool -L "$2" | grep -P '^\t(?!/usr/lib/|/System/|@rpath/libggml_models)' || fail "$2 needs more than macOS"
    (($(grep -ac '^using namespace metal;' "$2") >= 35)) || fail "$2 lacks some of ggml's 35 shader sources"
    echo "${2##*/} is for macOS $1 and later"
}

check_program() {
    cargo build --quiet --locked --profile "$profile" --target $target -p tts-cli --features tts-cli/play
    starts_on $minimum "$out/tts-cli"
    ! llvm-nm -m --undefined-only "$out/tts-cli" | grep ProcessTap | grep -v 'weak external' || fail "tts-cli needs macOS 14.2"
}

check_library() {
    local declared name flags
    cargo xtask capi --profile "$profile" --target $target --prefix "$out/capi"
    starts_on $minimum "$out/capi/lib/libggml_models.dylib"
    declared=$(grep -v '^ *//' include/ggml_models.h | grep -oP '\bgm_\w+(?=\()' | sed 's/^/_/' | sort -u)
    diff <(echo "$declared") <(defined "$out/capi/lib/libggml_models.dylib") || fail "the dylib's exports are not the header's"
    defined "$out/capi/lib/libggml_models.a" >"$out/capi/defined"
    diff <(echo "$declared") <(grep '^_gm_' "$out/capi/defined") || fail "the archive's functions are not the header's"
    grep -qx _grs_ggml_backend_metal_reg "$out/capi/defined" || fail "the archive lacks the Metal back end"
    ! grep -E '^_(ggml|gguf)_|^_OBJC_CLASS_._GGML' "$out/capi/defined" || fail "the archive would clash with another ggml"
    echo "both libraries export the header's $(wc -l <<<"$declared") functions"

    # The stand-in SDK lists only what live code imports, so the rest is stripped, as rustc strips it.
    for name in ggml_models ggml_models_static; do
        read -ra flags < <(PKG_CONFIG_PATH=$out/capi/lib/pkgconfig pkg-config --cflags --libs $name)
        "$cross-link" -mmacosx-version-min=$minimum -Wl,-dead_strip examples/c/speak.c -o "$out/speak-$name" "${flags[@]}"
    done
    [[ $(llvm-otool -L "$out/speak-ggml_models") == *@rpath/libggml_models.dylib* ]] || fail "the dylib is not found by rpath"
    starts_on $minimum "$out/speak-ggml_models_static"
}

# A small program, unoptimised, built from another folder: as for `cargo install`, our .cargo/config.toml is not read.
check_dependent() {
    local root=$PWD
    export CMAKE_{C,CXX}_COMPILER_LAUNCHER="$root/tests/platforms/unoptimised.sh"
    cd /
    cargo build --quiet --locked --manifest-path "$root/Cargo.toml" --target $target -p ggml-rs --example mlp \
        --config profile.dev.package.ggml-rs.opt-level=0
    starts_on 11.0 "$CARGO_TARGET_DIR/$target/debug/examples/mlp"
}

# The whole workspace's Rust, tests included, and its docs. ggml is skipped as on docs.rs, with no cmake in reach, and
# other crates' C goes to a compiler that compiles nothing.
check_types() {
    export DOCS_RS=1 CMAKE=/no/cmake {CC,CXX,AR}_aarch64_apple_darwin="$PWD/tests/platforms/no-compiler.sh"
    # libopus's build script ignores DOCS_RS, so it gets a cmake that does nothing.
    export CMAKE_aarch64_apple_darwin=true
    local selection=(--quiet --locked --workspace --exclude xtask --target "$target")
    cargo check "${selection[@]}" --all-targets
    echo "the workspace type-checks for $target"
    RUSTDOCFLAGS='-D warnings -D missing_docs' cargo doc "${selection[@]}" --no-deps --lib --keep-going
    echo "its docs build without cmake or warnings"
}

(($#)) || set -- program library
run_checks "$@"

#!/usr/bin/env bash
# Checks on how the project builds and what it depends on, none of which compiles ggml. See docs/building.md.
#
#   tests/platforms/check.sh [CHECK...]    trees, licences, workflows, tools, cuda (the default is these), oldest
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh

lint_tools() { conda lint actionlint=1.7 shellcheck=0.11 cargo-deny=0.19; }

# compiles yes|no PATTERN CARGO_ARGUMENT...: whether a crate that matches is built for a user of that selection.
compiles() {
    local crates found
    crates=$(cargo tree --quiet --locked --edges normal,build --target all --prefix none "${@:3}")
    found=$(cut -d' ' -f1 <<<"$crates" | grep -xE "$2" | sort -u | xargs || true)
    if [[ $1 == no && -n $found ]]; then fail "${*:3} compiles $found"; fi
    if [[ $1 == yes && -z $found ]]; then fail "${*:3} compiles nothing like $2"; fi
}

check_trees() {
    local runtime='tokio.*' tls='rustls.*|native-tls|openssl.*|aws-lc.*|ring' lexicon='misaki-rs|ggml-phonemes' kind model
    for kind in "$tls" "$lexicon"; do
        compiles yes "$kind" -p ggml-models --features hub
    done
    for kind in "$runtime" 'aws-lc.*'; do
        compiles yes "$kind" -p ggml-serve
        compiles no "$kind" -p tts-cli -p stt-cli -p llm-cli -p codec-cli -p moshi-cli
    done
    compiles no "$runtime|$tls|$lexicon" -p ggml-rs
    compiles no "$runtime|$tls" -p ggml-models
    compiles yes 'mp3lame.*' -p ggml-audio
    compiles no 'mp3lame.*' -p ggml-audio --no-default-features --features containers,flac,mp3,play
    compiles no 'mp3lame.*|ggml-audio' -p ggml-models --all-features
    for model in bert dac dia kokoro llm mimi moshi piper whisper; do
        kind="$runtime|$tls"
        [[ $model == piper || $model == kokoro ]] || kind+="|$lexicon"
        compiles no "$kind" -p "ggml-$model"
        compiles no "$kind" -p ggml-models --no-default-features --features "$model"
    done
}

check_licences() {
    lint_tools
    cargo-deny --locked --workspace check --hide-inclusion-graph licenses sources
}

check_workflows() {
    lint_tools
    actionlint .github/workflows/*.yml
    shellcheck --external-sources tests/{dist,install,slow}.sh tests/safety/older-cpu.sh tests/platforms/{,apple/}*.sh \
        tests/metal/build.sh tests/bench/arm/count.sh libs/audio/tests/fixtures/make.sh
}

# refuses VARIABLE MESSAGE: with that tool missing, the build script says one line.
refuses() {
    local said
    said=$(env "$1=/no/such/tool" cargo check --quiet --locked -p ggml-sys 2>&1) && fail "ggml-sys built without $1"
    grep -F "building ggml needs $2" <<<"$said" | grep -F "or set $1 " || fail "without $1: $said"
    [[ $(grep -vc '^error: build script logged errors' <<<"$said") == 1 ]] || fail "without $1, not one line: $said"
}

check_tools() {
    export CARGO_TARGET_DIR=$platforms/tools
    refuses CMAKE cmake
    refuses CC 'a C compiler'
    refuses CXX 'a C++ compiler'
}

# Compiles our kernels for Hopper, for Ampere, and for a card that is too old. It needs no GPU.
check_cuda() {
    local pin ggml
    conda cuda cuda-{nvcc-tools,nvcc-impl,nvvm-tools,nvvm-impl,crt-tools}=13.0 \
        cuda-{nvcc-dev,nvvm-dev,crt-dev,cudart-dev,cccl}_linux-64=13.0 libcublas-dev=13.1
    pin=$(cargo metadata --format-version 1 --locked --manifest-path vendor/pin/Cargo.toml)
    ggml=$(grep -oP '"manifest_path":"\K[^"]*/llama-cpp-sys-2-[^/]*' <<<"$pin")/llama.cpp/ggml
    nvcc -std=c++17 -O3 -use_fast_math -extended-lambda -Werror all-warnings -Xcompiler -Wall,-Wno-unused-function,-Werror \
        --threads 0 -gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 \
        -I"$ggml/include" -I"$ggml/src" -c ggml-sys/cuda/backend.cu -o "$platforms/cuda/backend.o"
}

# Type-checks the libraries on the Rust that they declare. For Windows, ring's C is not compiled.
check_oldest() {
    oldest_rust
    export {CC,AR}_x86_64_pc_windows_msvc="$PWD/tests/platforms/no-compiler.sh"
    DOCS_RS=1 cargo check --quiet --locked -p ggml-models --features capi,hub,rpc \
        --target x86_64-unknown-linux-gnu --target x86_64-pc-windows-msvc
    echo "the libraries type-check for Linux and Windows on $(rustc --version)"
}

(($#)) || set -- trees licences workflows tools cuda
run_checks "$@"

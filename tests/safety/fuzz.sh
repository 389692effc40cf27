#!/usr/bin/env bash
# Fuzzes the parsers with cargo-fuzz, one after another, on stable Rust.
#
#   tests/safety/fuzz.sh [SECONDS] [TARGET...]    all of tests/fuzz/targets, each for 600 seconds
#
# An input fails if it breaks a check in tests/bad-input/src, takes 5 seconds, or grows the fuzzer to 512 MiB. It is then
# saved in tests/fuzz/artifacts. A later run goes on from tests/fuzz/corpus.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=600
if [[ ${1:-} =~ ^[0-9]+$ ]]; then
    seconds=$1
    shift
fi
targets=(gguf onnx text document clip opus torch pieces whisper vocabulary reply schema)
(($#)) || set -- "${targets[@]}"
declare -A longest=([gguf]=4096 [onnx]=262144 [text]=512 [document]=8192 [clip]=8192 [opus]=2048 [torch]=8192
    [pieces]=8192 [whisper]=16384 [vocabulary]=8192 [reply]=512 [schema]=512)
for target; do
    [[ -v longest[$target] ]] || { echo "there is no target \`$target\`; use one of: ${targets[*]}" >&2; exit 2; }
done

cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
# The workspace's own versions of every crate.
[[ tests/fuzz/Cargo.lock -nt Cargo.lock ]] || cp Cargo.lock tests/fuzz/
# Sanitizers need nightly Rust, and our parsers have no `unsafe`. Assertions and overflow checks are on.
build=(--fuzz-dir tests/fuzz --target-dir "${CARGO_TARGET_DIR:-$PWD/target}/fuzz" --sanitizer none --debug-assertions)
cargo fuzz build "${build[@]}"
# Each input is written to a file.
[[ -w /dev/shm ]] && export TMPDIR=/dev/shm

for target; do
    export GGML_FUZZ_CORPUS=$PWD/tests/fuzz/corpus/$target
    mkdir -p "$GGML_FUZZ_CORPUS"
    # To libFuzzer, a time of 0 means for ever.
    cargo fuzz run "${build[@]}" "$target" -- -dict="tests/fuzz/dictionaries/$target.txt" -print_final_stats=1 \
        -max_total_time=$((seconds > 0 ? seconds : 1)) -max_len="${longest[$target]}" \
        -timeout=5 -rss_limit_mb=512
done

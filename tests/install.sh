#!/usr/bin/env bash
# Installs the last commit as users do, from an empty folder, and has each result speak and chat.
#
#   tests/install.sh [WAY...]    git (cargo install --git), library (a git dependency), packages (.crate files)
#
# It downloads the default voice and SmolLM2-135M. Rust is built in the dev profile, which takes less time; ggml is
# optimised in any.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$repository/target}/install CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0
programs=(tts-cli llm-cli rpc-worker)
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT
git clone --quiet "$repository" "$scratch/origin"
url=file://$scratch/origin

fail() { echo "FAILED: $*" >&2; exit 1; }

says_paris() {
    local answer
    answer=$("$@")
    [[ $answer == *Paris* ]] || fail "$1 answered: $answer"
    echo "$answer"
}

run_programs() {
    bin/tts-cli --prompt "Hello from Rust." --save-path hello.wav
    python3 - <<'END'
import array, wave
with wave.open("hello.wav") as file:
    seconds, peak = file.getnframes() / file.getframerate(), max(array.array("h", file.readframes(file.getnframes())))
assert 0.5 < seconds < 4 and peak > 3000, (seconds, peak)
print(f"{seconds:.1f} s of speech")
END
    local chat=(bin/llm-cli run -m HuggingFaceTB/SmolLM2-135M-Instruct --isq Q8_0 --temperature 0)
    chat+=(--prompt "What is the capital of France?")
    says_paris "${chat[@]}"

    : >worker.log
    bin/rpc-worker --port 0 --threads 1 &>>worker.log &
    until grep -q ' as rpc:' worker.log; do
        kill -0 $! 2>/dev/null || fail "rpc-worker: $(<worker.log)"
        sleep 0.2
    done
    says_paris "${chat[@]}" --device "$(grep -o 'rpc:127[0-9.:]*' worker.log)"
    kill $!
    wait $! || true
}

# run_library SOURCE [CARGO_ARGUMENT...]: a new crate whose two programs are the README's examples.
run_library() {
    mkdir -p app/src/bin
    printf '[package]\nname = "app"\nedition = "2024"\n\n[dependencies]\nggml-models = { %s, features = ["hub"] }\n' "$1" >app/Cargo.toml
    awk '/^```/ { inside = /^```rust/; text = ""; next } inside { text = text $0 "\n" }
        inside && /^}/ { name = text ~ /load_tts/ ? "bin/answer" : "main"; printf "%s", text > ("app/src/" name ".rs") }' \
        "$scratch/origin/README.md"
    cargo build --quiet --manifest-path app/Cargo.toml "${@:2}"
    says_paris "$CARGO_TARGET_DIR/debug/answer" | grep -E '^[1-9][0-9]{4,} samples at 22050 Hz'
    # The README shows this error.
    "$CARGO_TARGET_DIR/debug/app" | grep . | grep -xFf "$scratch/origin/README.md"
}

way_git() {
    cargo install --quiet --debug --root . --git "$url" tts-cli rpc-worker
    cargo install --quiet --debug --root . --git "$url" llm-cli --features rpc
    run_programs
}

way_library() { run_library "git = \"$url\""; }

way_packages() {
    local file crate program
    (cd "$scratch/origin" && cargo xtask package)
    mkdir .cargo
    echo '[patch.crates-io]' >.cargo/config.toml
    for file in "$scratch"/origin/target/package/*.crate; do
        tar xzf "$file"
        crate=$(basename "$file" .crate)
        [[ -f $crate/LICENSE-MIT && -f $crate/LICENSE-APACHE ]] || fail "$crate lacks a licence"
        [[ $crate != ggml-* ]] || echo "${crate%-*} = { path = \"$PWD/$crate\" }" >>.cargo/config.toml
    done
    grep -q 'ggml authors' ggml-sys-*/ggml/LICENSE || fail "ggml-sys lacks ggml's licence"

    # Only crates from the registry are fetched: no build may use the network, and none can find the pin.
    for program in "${programs[@]}"; do
        rm "$program"-*/Cargo.lock
        cargo fetch --quiet --manifest-path "$program"-*/Cargo.toml
        local features=()
        [[ $program != llm-cli ]] || features=(--features rpc)
        cargo install --quiet --debug --offline --locked --root . --path "$program"-*/ "${features[@]}"
    done
    run_programs
    run_library 'version = "0.1"' --offline
}

(($#)) || set -- git library packages
for way; do
    declare -F "way_$way" >/dev/null || { echo "there is no way called $way" >&2; exit 2; }
    echo "-- $way (at $SECONDS s)"
    mkdir "$scratch/$way"
    cd "$scratch/$way"
    "way_$way"
done
echo "done in $SECONDS s"

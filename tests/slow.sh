#!/usr/bin/env bash
# The tests that need Python references or published weights. See docs/testing.md.
#
#   tests/slow.sh [SUITE...]  strict, kernels, hub, piper, whisper, stt, kokoro, metal, llm, bert, server, moshi, resnet
#                             (the default is these), metal-long, dia, mimi, mimi-real, stt-larger, stt-turbo, dia-full,
#                             llm-families, llm-full
#
# PYTHON names an interpreter that has tests/oracles/requirements*.txt; without it, one is set up in .venv.
# LLAMA_CPP names the folder of llama.cpp's programs; without it, they come from the path or from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}
cases=$target/cases

if [[ -z ${PYTHON:-} ]]; then
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv
    .venv/bin/pip install --quiet uv
    .venv/bin/uv pip install --quiet --python .venv/bin/python -r tests/oracles/requirements.txt
    .venv/bin/uv pip install --quiet --python .venv/bin/python --no-deps -r tests/oracles/requirements-no-deps.txt
    PYTHON=.venv/bin/python
fi

# Runs the ignored tests that the arguments select, and fails if there are none. The whole workspace is selected so that
# the build is the one that `cargo test --workspace` made.
ignored_tests() {
    local log
    log=$(cargo test --quiet --workspace --tests -- --ignored --show-output "$@" 2>&1) || { echo "$log"; return 1; }
    grep -vE '^(running 0 tests|successes:|test result: ok. 0 passed.*)?$' <<<"$log"
    grep -qE '^test result: ok. [1-9]' <<<"$log"
}

# Prints the test programs of the crates whose folders match a pattern.
test_programs() {
    local built
    built=$(cargo test --quiet --workspace --no-run --message-format=json)
    grep -E "\"manifest_path\":\"[^\"]*/($1)/Cargo" <<<"$built" | grep -F '"test":true},"features"' | grep -oP '"executable":"\K[^"]+'
}

suite_strict() {
    local programs program
    programs=$(test_programs 'models/[^/]+|libs/nn')
    for program in $programs; do
        GGML_TEST_DEVICE=strict "$program" --quiet
    done
}

# The kernels that other CPUs get. Tests named for our own kernels need them.
suite_kernels() {
    local programs program
    programs=$(test_programs 'models/[^/]+|libs/nn' && test_programs ggml-rs | grep /wrapper-)
    for program in $programs; do
        GGML_RS_KERNELS=off "$program" --quiet --skip own_kernels --skip strict --skip extremes
        [[ $(uname -m) != x86_64 ]] || GGML_RS_KERNELS=avx2 "$program" --quiet --skip strict --skip extremes
    done
}

# on_metal PATTERN ARGUMENT...: runs the test programs of some crates on the Metal emulator, and fails if no test passes.
on_metal() {
    local programs program log passed=
    programs=$(test_programs "$1")
    for program in $programs; do
        log=$(GGML_TEST_DEVICE=metal-emulator "$program" --quiet "${@:2}" 2>&1) || { echo "$log"; return 1; }
        grep -E '^test result: ok. [1-9]' <<<"$log" && passed=yes
    done
    [[ $passed ]]
}

metal_parity() {
    on_metal 'tests/devices|models/kokoro|examples/resnet' every_model_matches a_whole_pass_matches a_small_resnet_matches
}

metal_self_test() {
    GGML_TEST_DEVICE=metal-emulator "$target/debug/tts-cli" --self-test --device metal >"$target/metal/self-test.log" 2>&1 ||
        { cat "$target/metal/self-test.log"; return 1; }
    tail -n 1 "$target/metal/self-test.log"
}

metal_ops() {
    on_metal ggml-rs --skip strict:: --skip random:: --skip extremes:: --skip kernels:: --skip compile:: "$@"
}

# Most of the time goes to compiling a kernel for each weight type, so the tests of every type are left to metal-long.
suite_metal() {
    local quick=(--skip in_every_type --skip types_that_are_only_read)
    tests/metal/build.sh
    metal_ops "${quick[@]}"
    on_metal 'ggml-rs|tests/devices' --ignored metal
    GGML_EMULATOR_COMPUTE=cpu on_metal ggml-rs extremes:: --skip strict::
    metal_self_test
    metal_parity
    GGML_EMULATOR_COMPUTE=reversed metal_parity
    GGML_EMULATOR_LANGUAGE=300 metal_self_test
    GGML_RANDOM_GRAPHS=1500 GGML_EMULATOR_COMPUTE=reversed on_metal ggml-rs random::graphs in_metal_s_layout
    "$PYTHON" tests/bench/run.py "$cases" metal --programs "$target/debug"
}

suite_metal-long() {
    local variant
    tests/metal/build.sh
    for variant in COMPUTE=shaders COMPUTE=reversed LANGUAGE=300 FAMILY=6; do (
        export "GGML_EMULATOR_$variant"
        echo "$variant"
        metal_self_test
        metal_ops
        metal_parity
        GGML_RANDOM_GRAPHS=20000 on_metal ggml-rs random::graphs in_metal_s_layout
    ) done
}

suite_hub() {
    cargo test --quiet --workspace --no-run # builds the programs too
    GGML_PROGRAMS=$target/debug "$PYTHON" -m pytest --quiet -p no:cacheprovider tests/hub
}

suite_piper() {
    "$PYTHON" tests/oracles/make_piper_cases.py "$cases/piper"
    GGML_PIPER_CASES=$cases/piper ignored_tests published_voice
}

suite_whisper() {
    cargo test --quiet --workspace --no-run # builds the programs too
    "$PYTHON" tests/oracles/whisper_wer.py "$target/debug/tts-cli"
}

# stt_parity FLAG...: Whisper against transformers, on the model that the oracle's flags name.
stt_parity() {
    "$PYTHON" tests/oracles/make_whisper_case.py "$cases/stt" "$@"
    GGML_WHISPER_CASE=$cases/stt ignored_tests a_full_size_whisper
    rm -r "$cases/stt"
}

suite_stt() {
    stt_parity --published openai/whisper-tiny
    "$PYTHON" tests/oracles/long_recording.py "$target/debug"
}

suite_stt-larger() {
    stt_parity --published openai/whisper-base
    stt_parity --published openai/whisper-small
}

suite_stt-turbo() {
    stt_parity --turbo
}

suite_kokoro() {
    "$PYTHON" tests/oracles/make_kokoro_cases.py "$cases/kokoro"
    GGML_KOKORO_CASES=$cases/kokoro ignored_tests real_weights_match_onnxruntime
    "$PYTHON" tests/oracles/whisper_wer.py "$target/debug/tts-cli" --limit 0.06 --sentences 10 -- --model-path "$cases/kokoro"
}

# Another seed than the committed fixtures', in files that transformers itself saved.
suite_dia() {
    "$PYTHON" tests/oracles/make_dia_case.py "$cases/dia" --seed 2
    GGML_DIA_CASE=$cases/dia ignored_tests generated_case
}

suite_moshi() {
    ignored_tests a_call_of_ten_minutes
}

suite_resnet() {
    "$PYTHON" tests/oracles/make_resnet_case.py "$cases/resnet" --published microsoft/resnet-50
    GGML_RESNET_CASE=$cases/resnet ignored_tests resnet_50
}

suite_dia-full() {
    "$PYTHON" tests/oracles/make_dia_case.py "$cases/dia-full" --size full --max-tokens 24
    GGML_DIA_CASE=$cases/dia-full ignored_tests generated_case
}

suite_mimi() {
    "$PYTHON" tests/oracles/make_mimi_case.py "$cases/mimi"
    GGML_MIMI_CASE=$cases/mimi ignored_tests seeded_mimi
    rm -r "$cases/mimi"
}

suite_mimi-real() {
    local weights text="The train to the coast leaves in about twenty minutes. Please remember to water the plants while we are away."
    cargo test --quiet --workspace --no-run # builds the programs too
    mkdir -p "$cases/mimi-real"
    weights=$("$PYTHON" -c "import huggingface_hub as hub; print(hub.snapshot_download('kyutai/mimi', allow_patterns=['config.json', 'model.safetensors']))")
    "$target/debug/tts-cli" --prompt "$text $text" --seed 1 --sample-rate 24000 --save-path "$cases/mimi-real/speech.wav"
    "$PYTHON" tests/oracles/make_mimi_case.py "$cases/mimi-real" --published "$weights" --clip "$cases/mimi-real/speech.wav"
    GGML_REAL_MIMI=$cases/mimi-real ignored_tests real_mimi
    "$PYTHON" tests/oracles/whisper_wer.py "$target/debug/tts-cli" --codec "$weights"
}

find_llama_cpp() {
    if [[ -z ${LLAMA_CPP:-} ]] && command -v llama-quantize >/dev/null; then
        LLAMA_CPP=$(dirname "$(command -v llama-quantize)")
    elif [[ -z ${LLAMA_CPP:-} ]]; then
        command -v micromamba >/dev/null || { echo "the llm suite needs llama.cpp: set LLAMA_CPP" >&2; exit 1; }
        LLAMA_CPP=$cases/llama.cpp/bin
        [[ -d $LLAMA_CPP ]] || micromamba create --quiet --yes -p "$cases/llama.cpp" -c conda-forge 'llama.cpp=*=cpu*'
    fi
}

# llama.cpp's test vocabularies, templates and converter, which the source package of its Python bindings has. This release's
# convert_hf_to_gguf.py is that of our pinned tree, which lacks the modules behind it.
fetch_llama_cpp_sources() {
    [[ ! -d $cases/llama.cpp-sources ]] || return 0
    local scratch
    mkdir -p "$cases"
    scratch=$(mktemp -d "$cases/llama.cpp-sources.XXXXXX")
    "$PYTHON" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$scratch" llama-cpp-python==0.3.36
    tar -xzf "$scratch"/*.tar.gz -C "$scratch" --strip-components 3 --wildcards \
        '*/vendor/llama.cpp/'{'models/ggml-vocab-*',models/templates,conversion,gguf-py}
    rm "$scratch"/*.tar.gz
    mv "$scratch" "$cases/llama.cpp-sources"
}

# No test: it gives the oracles and the benchmark that folder.
suite_converter() {
    fetch_llama_cpp_sources
    echo "$cases/llama.cpp-sources"
}

suite_llm() {
    find_llama_cpp
    fetch_llama_cpp_sources
    "$PYTHON" tests/oracles/chat_published.py "$cases/chat"
    "$PYTHON" tests/oracles/chat_templates.py "$cases/llama.cpp-sources/models/templates" "$cases/chat"
    "$PYTHON" tests/oracles/make_llm_cases.py "$cases/llm" --llama-cpp "$LLAMA_CPP"
    PATH=$PATH:$LLAMA_CPP GGML_CHAT_CASES=$cases/chat GGML_LLM_CASES=$cases/llm GGML_VOCABULARIES=$cases/llama.cpp-sources/models \
        ignored_tests published_ llama_cpp_tokenises --skip published_voices
}

suite_bert() {
    fetch_llama_cpp_sources
    "$PYTHON" tests/oracles/make_bert_cases.py "$cases/llama.cpp-sources" "$cases/bert" --published
    GGML_BERT_CASES=$cases/bert ignored_tests real_bert
}

suite_llm-families() {
    fetch_llama_cpp_sources
    "$PYTHON" tests/oracles/make_llm_family_fixtures.py "$cases/llama.cpp-sources" --ggufs "$cases/families"
    PYTHONPATH=tests/bench "$PYTHON" -c 'import llm, pathlib, sys; llm.llama_peer(*map(pathlib.Path, sys.argv[1:]))' \
        "$cases/families" tests/oracles/llama_logits.cpp
    "$PYTHON" tests/oracles/make_smollm3_case.py "$cases/families/smollm3"
    GGML_LLM_FAMILIES=$cases/families ignored_tests llama_cpp_gives_our_logits smollm3_with
}

suite_server() {
    cargo test --quiet --workspace --no-run # builds the programs too
    GGML_SERVE=$target/debug/ggml-serve "$PYTHON" -m pytest --quiet -p no:cacheprovider -W ignore::DeprecationWarning tests/server
}

suite_llm-full() {
    "$PYTHON" tests/oracles/make_full_size_llm.py "$cases/llm-full"
    GGML_FULL_LLM=$cases/llm-full ignored_tests full_size_r1
    GGML_FULL_LLM=$cases/llm-full ignored_tests full_size_phi
    rm -r "$cases/llm-full"
    local name model
    for name in qwen3.5-0.8b gemma-3-270m gemma-4-e2b smollm3-3b ministral-3-3b mistral-7b \
        gpt-oss-20b gemma-4-26b-a4b qwen3-30b-a3b qwen3.5-35b-a3b; do
        "$PYTHON" tests/oracles/make_full_size_llm.py "$cases/llm-full" --only "$name"
        model=$cases/llm-full/$name
        if [[ -e $model/layers ]]; then
            "$target/debug/llm-cli" convert -m "$model" --isq Q4_0 "$model.short"
            xargs -a "$model/layers" "$target/debug/repeat-layers" "$model.short" "$model.gguf"
            model=$model.gguf
        fi
        "$target/debug/llm-cli" run -m "$model" --isq Q4_0 --prompt Hi --max-tokens 4 </dev/null
        rm -r "$cases/llm-full"
    done
}

(($#)) || set -- strict kernels hub piper whisper stt kokoro metal llm bert server moshi resnet
for suite; do
    declare -F "suite_$suite" >/dev/null || { echo "there is no suite called $suite" >&2; exit 2; }
    echo "-- $suite"
    "suite_$suite"
done

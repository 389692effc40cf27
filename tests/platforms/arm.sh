#!/usr/bin/env bash
# Tests the NEON kernels under qemu, on the oldest Rust that we support. It installs what it lacks, on Debian or Ubuntu.
#
#   tests/platforms/arm.sh          the kernels' property tests at each level, and every model's small parity case
#   tests/platforms/arm.sh quick    only the property tests, less optimised and with fewer cases
set -euo pipefail
cd "$(dirname "$0")/../.."
[[ ${1:-quick} == quick ]] || { echo "usage: $0 [quick]" >&2; exit 2; }
source tests/platforms/common.sh
source tests/platforms/arm-linux.sh

# passes FILTER...: runs the tests in `suite` that match, and fails if a filter matches none.
passes() {
    local log filter
    log=$("${suite[@]}" "$@" 2>&1) || fail "$log"
    for filter; do
        [[ $filter == --* ]] || grep -E "^test .*$filter.* ok$" <<<"$log" || fail "no test like $filter passed"
    done
}

# Each test tries every level that the CPU has. The older CPUs show that no level uses a higher one's instructions.
test_kernels() {
    echo "-- i8mm, dotprod and neon"
    GGML_TEST_KERNELS="i8mm dotprod neon" passes --include-ignored kernels::
    local few=(--include-ignored each_instruction_set products_are_exact a_row_s_result)
    echo "-- on a Neoverse N1"
    GGML_TEST_KERNELS="dotprod neon" QEMU_CPU=neoverse-n1 PROPTEST_CASES=20 passes "${few[@]}"
    echo "-- on a Cortex-A53"
    GGML_TEST_KERNELS=neon QEMU_CPU=cortex-a53 PROPTEST_CASES=20 passes "${few[@]}"
}

test_models() {
    local rounded=(rounded_weights each_stage_stays_close_in_a_quantised_gguf quantising_on_load_adds_the_noise)
    echo "-- models, with the default kernels"
    passes "${rounded[@]}" windows_join_to_the_whole june_matches_transformers the_april_layouts_run \
        each_stage_matches_onnxruntime a_whole_pass_matches_onnxruntime give_transformers_logits \
        transformers_files_give_its_codes greedy_tokens_are_the_reference_s a_call_s_audio_and_text matches_transformers_with \
        both_formats_give_transformers_tokens
    echo "-- models, with our kernels for every type"
    GGML_RS_KERNELS=i8mm passes "${rounded[@]}"
}

# With the standard library's checks in each intrinsic, the kernels take twice as long to compile. Overflow is still checked.
options=(--locked --config profile.dev.package.ggml-rs.debug-assertions=false)
if (($#)); then
    # ggml-rs's tests depend on the library as well, so only the copy that is tested is optimised.
    built=$(cargo rustc --quiet "${options[@]}" -p ggml-rs --lib --profile test --message-format=json-render-diagnostics \
        --config profile.dev.package.ggml-rs.opt-level=0 -- -C opt-level=1)
    suite=(qemu-aarch64 "$(grep -oP '"executable":"\K[^"]+' <<<"$built")")
    PROPTEST_CASES=40 test_kernels
else
    options+=(--package=ggml-{rs,bert,dac,dia,kokoro,llm,mimi,moshi,piper,whisper} --lib --test={bert,decode,llm,mimi,parity,whisper})
    suite=(cargo test "${options[@]}" --)
    test_kernels
    test_models
fi

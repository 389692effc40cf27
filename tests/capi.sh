#!/usr/bin/env bash
# Tests the C libraries from C, on Linux. See docs/c-api.md.
#
#   tests/capi.sh [PREFIX]
#
# PREFIX is where `cargo xtask capi` installed a build with the Hub. Without it, the code of the Rust tests is used.
set -euo pipefail
prefix=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
root=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$target/capi-test
strict=(-Wall -Wextra -Werror -pedantic)

step() { printf -- '-- %s (at %d s)\n' "$1" "$SECONDS"; }
fail() { echo "FAILED: $1" >&2; exit 1; }
# On one core the models take one thread, and so none spins while it waits for a busy machine.
on_one_core() { taskset --cpu-list "$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)" "$@"; }
reference() { on_one_core "$target/debug/examples/capi-reference" "$@"; }
defined() { readelf --wide --syms "$@" | awk '$5 ~ /GLOBAL|WEAK|UNIQUE/ && $7 != "UND" { print $8 }' | sort -u; }
loads_ours() { readelf --dynamic "$1" | grep -F '[libggml_models.so]' >/dev/null; }

# link PACKAGE PROGRAM SOURCE [FLAG...]
link() {
    # shellcheck disable=SC2046
    cc -std=c99 "${strict[@]}" -o "${@:2}" $(pkg-config --cflags --libs "$1")
}

rm -rf "$work"
mkdir -p "$work"
if [[ -z $prefix ]]; then
    step "build"
    cargo xtask capi --reuse-tests --prefix "$work/installed"
    prefix=$work/moved
    mv "$work/installed" "$prefix"
else
    cargo test --quiet --workspace --no-run # builds the reference
fi
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig

# Another ggml, as whisper.cpp would bring, builds meanwhile. Only its symbols matter, so it is not optimised.
ggml=${GGML_SOURCE_DIR:-$root/vendor/ggml}
if [[ ! -d $ggml ]]; then
    pin=$(cargo metadata --format-version 1 --locked --manifest-path vendor/pin/Cargo.toml)
    ggml=$(grep -oP '"manifest_path":"\K[^"]*/llama-cpp-sys-2-[^/]*' <<<"$pin")/llama.cpp/ggml
fi
mkdir "$work/other"
cat >"$work/other/CMakeLists.txt" <<CMAKE
cmake_minimum_required(VERSION 3.18)
project(other C CXX)
add_subdirectory("$ggml" ggml)
CMAKE
{
    cmake -S "$work/other" -B "$work/other/build" -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF -DGGML_OPENMP=OFF \
        -DGGML_LLAMAFILE=ON -DGGML_NATIVE=OFF -DGGML_AVX2=OFF -DGGML_AVX=OFF -DGGML_F16C=OFF -DGGML_FMA=OFF &&
        cmake --build "$work/other/build" --parallel 2
} >"$work/other/log" 2>&1 &
other_build=$!
trap 'wait' EXIT

step "header"
cmp include/ggml_models.h "$prefix/include/ggml_models.h"
cmp include/module.modulemap "$prefix/include/module.modulemap"
# Padding would hold junk that an earlier library takes for an option.
compile=("${strict[@]}" -Wpadded -fsyntax-only -include "$prefix/include/ggml_models.h")
cc -std=c99 "${compile[@]}" -x c /dev/null
c++ -std=c++17 "${compile[@]}" -x c++ /dev/null
[[ $(uname -m) != x86_64 ]] || cc -std=c99 "${compile[@]}" -m32 -malign-double -ffreestanding -x c /dev/null

step "the shared library exports the header's functions and nothing else"
grep -v '^ *//' include/ggml_models.h | grep -oP '\bgm_\w+(?=\(\w)' | sort >"$work/declared"
nm --dynamic --defined-only --format=just-symbols "$prefix/lib/libggml_models.so" | sort | diff "$work/declared" -

step "examples, through pkg-config and CMake"
cd "$work"
reference models .
mkdir shared static
for example in speak chat; do
    link ggml_models "shared/$example" "$root/examples/c/$example.c"
done
link ggml_models_static static/chat "$root/examples/c/chat.c"
c++ -std=c++17 "${strict[@]}" -o version -x c++ - $(pkg-config --cflags --libs ggml_models) \
    <<<$'#include <ggml_models.h>\n#include <cstdio>\nint main() { std::puts(gm_version()); }'
[[ $(./version) == "$(pkg-config --modversion ggml_models)" ]] || fail "the versions differ"
PKG_CONFIG_PATH='' cmake -S "$root/examples/c" -B cmake -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build cmake >/dev/null
loads_ours shared/chat || fail "ggml_models did not give the shared library"
! loads_ours static/chat && ! loads_ours cmake/speak || fail "ggml_models_static did not give the archive"

text="[S1] Hello from C. Here is a café, and 2 more words."
for build in shared cmake; do
    for model in tiny.onnx dia.gguf; do
        on_one_core "$build/speak" "$text" out.wav "$model" 7
        reference speak "$model" "$text" out.wav
    done
done
printf '%s\n' "Hello there" "And then, café?" "Goodbye" >questions
for model in llama qwen3.gguf; do
    reference chat "$model" <questions >expected
    (($(wc -c <expected) > 30)) || fail "the reference says too little"
    for build in shared static cmake; do
        on_one_core "$build/chat" "$model" 40 7 <questions 2>messages | cmp expected - || fail "$build: $(<messages)"
    done
done
! shared/chat absent.gguf </dev/null 2>messages && grep -q '^error: absent.gguf' messages || fail "no clear error"

step "cancelling a download"
link ggml_models download "$root/tests/capi/download.c"
env -i HF_HOME="$work/hub" ./download

step "leaks"
# This has LeakSanitizer in it, and counts live bytes too. Older versions cannot start at every address that PIE allows.
link ggml_models cycles "$root/tests/capi/cycles.c" -fsanitize=address -no-pie
export ASAN_OPTIONS=detect_leaks=1
./cycles 100
! ./cycles 2 leak &>messages && grep -q 'detected memory leaks' messages || fail "a deliberate leak went unnoticed"

step "beside another ggml"
wait "$other_build" || fail "$(<other/log)"
theirs=(other/build/ggml/src/libggml{,-cpu,-base}.a)
defined "${theirs[@]}" >their-symbols
defined "$prefix/lib/libggml_models.a" >our-symbols
for name in ggml_init gguf_init_from_file quantize_row_q8_0 llamafile_sgemm; do
    grep -qx "$name" their-symbols || fail "the other ggml has no $name"
done
grep -qx gm_version our-symbols || fail "our archive has no gm_version"
{
    # The compiler puts this one in every C++ object that unwinds.
    comm -12 their-symbols our-symbols | grep -vxF DW.ref.__gxx_personality_v0 || true
    # Names that only our build has, such as a back end's.
    grep -E '^(ggml_|gguf_|(de)?quantize_|llamafile_)' our-symbols || true
} >clashes
[[ ! -s clashes ]] || fail "the archive exports ggml's symbols: $(head clashes)"

read -ra ours <<<"$(pkg-config --libs ggml_models_static)"
cc -std=c11 -Wall -Wextra -Werror -c "$root/tests/capi/beside.c" -I"$ggml/include" $(pkg-config --cflags ggml_models)
c++ -o ours-first beside.o "${ours[@]}" -Wl,--whole-archive "${theirs[@]}" -Wl,--no-whole-archive
c++ -o theirs-first beside.o "${theirs[@]}" "${ours[@]}"
./ours-first
./theirs-first
step "done"

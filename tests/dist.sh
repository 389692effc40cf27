#!/usr/bin/env bash
# Makes an archive with `cargo xtask dist`, unpacks it elsewhere, and has its programs and its C library speak and chat.
#
#   tests/dist.sh [OPTION...]    the options of `cargo xtask dist`
#
# It downloads the default voice and SmolLM2-135M. On x86-64 Linux it needs qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
source tests/platforms/speaks.sh

fail() { echo "FAILED: $*" >&2; exit 1; }

archive=$(cargo xtask dist "$@")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cmake -E tar xf "$archive"
mv ggml-rs-* unpacked
exe=
[[ $archive != *windows* ]] || exe=.exe

run() { "unpacked/bin/$1$exe" "${@:2}"; }

echo "-- programs"
for program in tts-cli stt-cli llm-cli codec-cli moshi-cli ggml-serve rpc-worker; do
    run $program --help >/dev/null || fail "$program does not start"
done
speaks_and_chats

if [[ $archive == *x86_64*linux* ]]; then
    echo "-- the oldest CPU with AVX2"
    qemu-x86_64 -cpu Haswell unpacked/bin/tts-cli --list-devices 2>qemu.log || fail "on a Haswell: $(<qemu.log)"
fi

# MSVC's compiler needs its own shell, and does not take pkg-config's flags.
if [[ $archive != *msvc* ]]; then
    for library in ggml_models ggml_models_static; do
        echo "-- $library"
        read -ra flags < <(PKG_CONFIG_PATH=$PWD/unpacked/lib/pkgconfig pkg-config --cflags --libs $library)
        # Windows looks for a DLL beside the program.
        cc "$repository/examples/c/speak.c" -o "unpacked/lib/speak$exe" "${flags[@]}"
        "unpacked/lib/speak$exe" "Hello from C." $library.wav
        is_speech $library.wav
    done
fi

echo "-- licences"
cd unpacked/licences
grep -q 'ggml authors' ggml.txt || fail "ggml's licence is missing"
for notice in 'misaki-rs v.*: LICENSE' 'mp3lame-sys v.*lame-.*COPYING' 'opusic-sys v.*opus.COPYING' 'ring v.*: LICENSE' \
    'tokenizers v.*: Apache-2.0' 'tokio v.*: MIT' 'GNU LESSER GENERAL PUBLIC LICENSE' 'Mozilla Public License'; do
    grep -q "$notice" crates.txt || fail "crates.txt lacks $notice"
done
# The source is whole enough for cargo, which takes its LAME in the way that README.txt describes.
cmake -E tar xf source.tar.gz
cd source/ggml-rs
lame=$(echo ../mp3lame-sys-*)
tree=$(cargo tree --quiet -p tts-cli --config "patch.crates-io.mp3lame-sys.path='$lame'")
grep -q 'mp3lame-sys v.*source' <<<"$tree" || fail "the source does not take its own LAME"
echo "$archive works"

#!/usr/bin/env bash
# Builds for x86_64-pc-windows-gnu with MinGW, and runs the result under wine.
#
#   tests/platforms/windows.sh [CHECK...]    wrapper, programs (the default is both)
#
# Needs Debian's g++-mingw-w64-x86-64-posix, wine and wine64, with cmake and make.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/platforms/common.sh
source tests/platforms/speaks.sh
cross_rust
target=x86_64-pc-windows-gnu
mingw=x86_64-w64-mingw32

for tool in $mingw-g++-posix wine; do
    command -v "$tool" >/dev/null || fail "$tool is needed"
done
export {CC_x86_64_pc_windows_gnu,CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER}=$mingw-gcc-posix
export CXX_x86_64_pc_windows_gnu=$mingw-g++-posix CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
export WINEPREFIX=$platforms/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml='

# conda-forge has no standard library for this target, so it is compiled, once, into the place where rustup would put it.
install_std() {
    local lib scratch=$platforms/std
    lib=$(rustc --print target-libdir --target $target)
    [[ ! -d $lib ]] || return 0
    mkdir -p "$scratch"
    printf '[package]\nname = "empty"\nedition = "2024"\n[lib]\npath = "/dev/null"\n[workspace]\n' >"$scratch/Cargo.toml"
    RUSTC_BOOTSTRAP=1 cargo build --quiet -Zbuild-std=std,test --target $target --config profile.dev.debug-assertions=false \
        --manifest-path "$scratch/Cargo.toml" --target-dir "$scratch"
    rm "$scratch/$target"/debug/deps/*empty*
    mkdir -p "$(dirname "$lib")"
    mv "$scratch/$target/debug/deps" "$lib"
    rm -r "$scratch"
}

# Rust's standard library takes random numbers from a DLL that wine 8.0 lacks.
install_wine() {
    local dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [[ -e $dll ]] || wineboot --init 2>/dev/null
    [[ -e $dll ]] || $mingw-gcc-posix -shared -x c -o "$dll" - -ladvapi32 <<'END'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
END
}

# All but one test, which needs a rustc for Windows.
check_wrapper() {
    cargo test --quiet --locked --target $target -p ggml-rs --tests --no-fail-fast -- --skip each_misuse_fails_to_compile
}

run() { wine "$1.exe" "${@:2}"; }

# With Rust unoptimised, and without the compressed audio formats, to save time.
check_programs() {
    cargo build --quiet --locked --target $target --profile unoptimised -p tts-cli -p llm-cli --no-default-features
    cd "$CARGO_TARGET_DIR/$target/unoptimised"
    rm -f hello.wav
    # The programs share this machine's models, as wine 8.0 refuses some certificates that Linux takes.
    export HF_HOME=Z:${HF_HOME:-$HOME/.cache/huggingface}
    speaks_and_chats
}

install_std
install_wine
(($#)) || set -- wrapper programs
run_checks "$@"

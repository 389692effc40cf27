# Sourced by the scripts beside it, which run from the repository's root on x86-64 Linux.
# shellcheck shell=bash
platforms=${CARGO_TARGET_DIR:-$PWD/target}/platforms
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0

fail() { echo "FAILED: $*" >&2; exit 1; }

# conda_install NAME ARGUMENT...: installs packages from conda-forge in $platforms/NAME, once.
conda_install() {
    local prefix=$platforms/$1
    shift
    if [[ ! -e $prefix/installed ]]; then
        command -v micromamba >/dev/null || fail "micromamba is needed to install $*"
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >/dev/null
        touch "$prefix/installed"
    fi
}

# conda NAME PACKAGE...: puts the packages first on the path. Without dependencies, as Rust's would bring a C compiler.
conda() {
    conda_install "$1" --no-deps "${@:2}"
    PATH=$platforms/$1/bin:$PATH
}

# The Rust that builds for macOS and Windows. They share a target folder, so that build scripts compile once.
cross_rust() {
    conda rust-1.96 {rust,rust-src,rust-std-x86_64-unknown-linux-gnu,rust-std-aarch64-apple-darwin}=1.96
    export CARGO_TARGET_DIR=$platforms/cross CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

# The oldest Rust that the libraries support, with the standard library for Windows and for ARM.
oldest_rust() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    conda "rust-$version" "rust=$version" rust-std-{x86_64-unknown-linux-gnu,x86_64-pc-windows-msvc,aarch64-unknown-linux-gnu}"=$version"
    [[ $(rustc --version) == "rustc $version."* ]] || fail "Rust $version is not the one on the path"
    export CARGO_TARGET_DIR=$platforms/oldest CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

# run_checks NAME...: calls each function check_NAME, in a shell of its own.
run_checks() {
    local check
    for check; do
        declare -F "check_$check" >/dev/null || { echo "there is no check called $check" >&2; exit 2; }
        echo "-- $check"
        ("check_$check")
    done
}

# Sourced by the scripts beside it, which run from the repository's root on x86-64 Linux.
# shellcheck shell=bash
platforms=${CARGO_TARGET_DIR:-$PWD/target}/platforms
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0

fail() { echo "FAILED: $*" >&2; exit 1; }

# conda NAME PACKAGE...: installs the packages from conda-forge, once, and puts them first on the path.
conda() {
    local prefix=$platforms/$1
    shift
    if [[ ! -e $prefix/installed ]]; then
        command -v micromamba >/dev/null || fail "micromamba is needed to install $*"
        rm -rf "$prefix"
        # Without dependencies, as Rust's would bring a second C compiler.
        micromamba create --quiet --yes --no-deps --prefix "$prefix" --channel conda-forge "$@" >/dev/null
        touch "$prefix/installed"
    fi
    PATH=$prefix/bin:$PATH
}

# The oldest Rust that the libraries support, with the standard library for Windows and for ARM.
oldest_rust() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    conda "rust-$version" "rust=$version" rust-std-{x86_64-unknown-linux-gnu,x86_64-pc-windows-msvc,aarch64-unknown-linux-gnu}"=$version"
    [[ $(rustc --version) == "rustc $version."* ]] || fail "Rust $version is not the one on the path"
    export CARGO_TARGET_DIR=$platforms/oldest CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

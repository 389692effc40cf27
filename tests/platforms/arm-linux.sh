# Sourced after common.sh by the scripts that build for AArch64 Linux and run the result under qemu.
# shellcheck shell=bash

# require COMMAND=PACKAGE...: installs the Debian packages of the commands that are missing.
require() {
    local pair missing=() as_root=()
    for pair; do
        command -v "${pair%%=*}" >/dev/null || missing+=("${pair#*=}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq \
        --no-install-recommends "${missing[@]}" >/dev/null
}

require aarch64-linux-gnu-g++=g++-aarch64-linux-gnu qemu-aarch64=qemu-user cmake=cmake make=make cc=gcc
oldest_rust
ulimit -c 0
export CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu CMAKE_TOOLCHAIN_FILE=$PWD/tests/platforms/armv8.2.cmake
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{LINKER=aarch64-linux-gnu-gcc,RUNNER=qemu-aarch64}
# As on Apple's M2, there is i8mm and no SVE. Pointer authentication is slow to emulate.
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=max,sve=off,pauth=off

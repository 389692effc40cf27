# Sourced by apple.sh. Points cargo at clang and Apple's ld64, with a stand-in for the macOS SDK:
#
#   libc's headers, and libSystem's exports   Zig's, made from Apple's open-source releases
#   libc++'s headers and exports              LLVM 16's
#   the frameworks' headers                   tests/metal/include
#   every other export                        exports.txt
#
# shellcheck shell=bash disable=SC2154
conda_install apple-tools clang-21 ld64_osx-arm64=956.6 cctools_impl_osx-arm64=1030.6.3
conda_install zig --no-deps zig_impl_linux-64=0.15.2
conda_install libcxx --no-deps --platform osx-arm64 libcxx=16

sdk=$platforms/MacOSX.sdk
sdk_version=15.5
tools=$platforms/apple-tools/bin
cctools=$tools/arm64-apple-darwin20.0.0
# cmake and LAME's configure script find the other tools by this prefix.
cross=$sdk/bin/arm-apple-darwin

# stub FILE INSTALL_NAME SYMBOL...: a library as the linker sees it.
stub() {
    local symbols
    symbols=$(printf "'%s', " "${@:3}")
    mkdir -p "$(dirname "$1")"
    printf '%s\n' '--- !tapi-tbd' 'tbd-version: 4' 'targets: [ arm64-macos ]' "install-name: '$2'" >"$1"
    # Foundation passes on libobjc, which no link line names.
    [[ $1 != */Foundation.tbd ]] ||
        printf '%s\n' 'reexported-libraries:' '  - targets: [ arm64-macos ]' '    libraries: [ /usr/lib/libobjc.A.dylib ]' >>"$1"
    (($# == 2)) || printf '%s\n' 'exports:' '  - targets: [ arm64-macos ]' "    symbols: [ ${symbols%, } ]" >>"$1"
    echo ... >>"$1"
}

script() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }

make_libraries() {
    local library symbols name
    cp "$platforms/zig/lib/zig/libc/darwin/libSystem.tbd" "$sdk/usr/lib"
    for name in c m dl pthread; do
        ln -s libSystem.tbd "$sdk/usr/lib/lib$name.tbd"
    done
    # Apple's also passes on `new` and `delete`, which this one only imports.
    mapfile -t symbols < <("$tools/llvm-nm" --extern-only --portability "$platforms/libcxx/lib/libc++.1.dylib" |
        awk '$2 != "U" || $1 ~ /^__Z[nd]/ { print $1 }' | sort -u)
    stub "$sdk/usr/lib/libc++.tbd" /usr/lib/libc++.1.dylib "${symbols[@]}"

    while read -ra symbols; do
        library=${symbols[0]%:}
        if [[ $library == lib* ]]; then
            stub "$sdk/usr/lib/${library%.*}.tbd" "/usr/lib/$library" "${symbols[@]:1}"
            ln -s "${library%.*}.tbd" "$sdk/usr/lib/${library%%.*}.tbd"
        else
            name=/System/Library/Frameworks/$library.framework
            stub "$sdk$name/$library.tbd" "$name/$library" "${symbols[@]:1}"
            [[ ! -d tests/metal/include/$library ]] || ln -s "$PWD/tests/metal/include/$library" "$sdk$name/Headers"
        fi
    done < <(grep -v '^#' tests/platforms/apple/exports.txt | awk -v RS= '{ $1 = $1; print }')
}

make_tools() {
    local name flags="--target=arm64-apple-macos -isysroot '$sdk' --ld-path='$cctools-ld' -mlinker-version=956"
    script "$cross-clang" "exec '$tools/clang-21' $flags -Qunused-arguments \"\$@\""
    script "$cross-clang++" "exec '$cross-clang' --driver-mode=g++ \"\$@\""
    # ld64 only warns of an object that was compiled for a later macOS than the program.
    script "$cross-link" "said=\$('$cross-clang' \"\$@\" 2>&1); status=\$?; echo \"\$said\" >&2
case \$said in *'built for newer'*) exit 1 ;; *) exit \$status ;; esac"
    for name in ar install_name_tool nm ranlib strip; do
        ln -s "$cctools-$name" "$cross-$name"
    done
    # The cc crate falls back on the SDK's version, as it does on a Mac.
    script "$sdk/bin/xcrun" "case \$* in *--show-sdk-version*) echo $sdk_version ;; *--show-sdk-path*) echo '$sdk' ;; *) exit 1 ;; esac"
    # ccache knows a compiler by its date.
    touch -r "$tools/clang-21" "$cross"-clang*
}

rm -rf "$sdk"
mkdir -p "$sdk"/{bin,usr/{lib,include/c++}}
echo "{\"Version\": \"$sdk_version\", \"MaximumDeploymentTarget\": \"$sdk_version.99\"}" >"$sdk/SDKSettings.json"
ln -s "$platforms"/zig/lib/zig/libc/include/any-macos-any/* "$sdk/usr/include"
ln -s "$platforms/libcxx/include/c++/v1" "$sdk/usr/include/c++"
make_libraries
make_tools

export PATH=$sdk/bin:$PATH:$tools SDKROOT=$sdk
export CARGO_TARGET_AARCH64_APPLE_DARWIN_LINKER=$cross-link
export CC_aarch64_apple_darwin=$cross-clang CXX_aarch64_apple_darwin=$cross-clang++ AR_aarch64_apple_darwin=$cross-ar

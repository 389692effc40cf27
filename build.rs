//! Tells programs how to find ggml's shared libraries. ggml itself is built by `ggml-sys`.
//!
//! Cargo does not pass a library's linker arguments on, so a program's own build script reads this one from
//! `DEP_GGML_MODELS_LINK_ARG`, as `examples/tts-cli/build.rs` does.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |key: &str, value: &str| env::var(key).is_ok_and(|actual| actual == value);
    if is("CARGO_FEATURE_DYNAMIC_BACKENDS", "1") && !is("CARGO_CFG_TARGET_OS", "windows") {
        let beside_program = if is("CARGO_CFG_TARGET_VENDOR", "apple") { "@executable_path" } else { "$ORIGIN" };
        println!("cargo::metadata=link_arg=-Wl,-rpath,{beside_program}");
    }
}

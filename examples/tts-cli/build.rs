//! Lets the program start: with `dynamic-backends` beside ggml's libraries, and with `play` on an older macOS.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(argument) = var("DEP_GGML_MODELS_LINK_ARG") {
        println!("cargo::rustc-link-arg={argument}");
    }
    // cpal imports a function of macOS 14.2, which it calls only after recording the system's sound.
    if cfg!(feature = "play") && var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos") {
        println!("cargo::rustc-link-arg=-Wl,-weak_framework,CoreAudio");
    }
}

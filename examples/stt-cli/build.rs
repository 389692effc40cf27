//! With `dynamic-backends`, lets the program find ggml's libraries in its own folder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(argument) = std::env::var("DEP_GGML_MODELS_LINK_ARG") {
        println!("cargo::rustc-link-arg={argument}");
    }
}

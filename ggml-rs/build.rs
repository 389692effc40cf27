//! Tells the crate whether it is optimised. If not, its own kernels are far slower than ggml's, which always are.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // For the test that each quirk names a place in that source.
    println!("cargo::rustc-env=GGML_SOURCE={}", std::env::var("DEP_GGML_SOURCE").unwrap_or_default());
    println!("cargo::rustc-check-cfg=cfg(optimized)");
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "2" || level == "3") {
        println!("cargo::rustc-cfg=optimized");
    }
}

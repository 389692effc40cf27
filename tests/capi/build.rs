//! Compiles the C half of the benchmark.

fn main() {
    println!("cargo::rerun-if-changed=../bench/capi.c");
    println!("cargo::rerun-if-changed=../../include");
    cc::Build::new().file("../bench/capi.c").include("../../include").compile("capi-bench");
}

//! Builds ggml and the shim with cmake, and gives their symbols names that no other ggml has.

mod link;
mod plan;
mod rename;
mod source;
mod tools;

use std::env;
use std::path::{Path, PathBuf};

use plan::Plan;

fn cargo_var(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    if let Err(message) = build() {
        println!("cargo::error={message}");
    }
}

fn build() -> Result<(), String> {
    let (package, out) = (PathBuf::from(cargo_var("CARGO_MANIFEST_DIR")), PathBuf::from(cargo_var("OUT_DIR")));
    let plan = Plan::new(|name| env::var(name).ok());
    println!("cargo::rustc-env=GGML_MODULE_DIR={}", out.join("bin").display());
    for path in ["CMakeLists.txt", "shim", "src/cpu/required.c"].into_iter().chain(plan.cuda.then_some("cuda")) {
        println!("cargo::rerun-if-changed={path}");
    }
    for name in ["GGML_SOURCE_DIR", "DOCS_RS", "CMAKE", "CUDAARCHS", "CUDA_PATH", "VULKAN_SDK", "CXXSTDLIB"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    if env::var_os("CARGO_FEATURE_METAL").is_some() && !plan.apple {
        println!("cargo::warning=the `metal` feature has no effect here: Metal exists only on Apple targets");
    }
    if env::var_os("DOCS_RS").is_some() {
        link::system(&out, &plan);
        return Ok(());
    }

    tools::require(&plan)?;
    let source = source::locate(&package, &out)?;
    println!("cargo::metadata=source={}", source.display());
    for path in source::inputs(&package) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    configure(&package, &source, &plan).build();
    link::built(&out, &plan)?;
    link::system(&out, &plan);
    Ok(())
}

fn configure(package: &Path, source: &Path, plan: &Plan) -> cmake::Config {
    let mut config = cmake::Config::new(package);
    // Always Release: besides being slow, a debug ggml asserts on NaN.
    config.profile("Release").define("GGML_SOURCE_DIR", source.to_string_lossy().replace('\\', "/"));
    for (name, value) in plan.defines() {
        config.define(name, value);
    }
    for flag in plan.c_flags() {
        config.cflag(flag);
    }
    for flag in plan.cxx_flags() {
        config.cxxflag(flag);
    }
    if plan.cuda {
        // ggml makes its own choice before cmake reads this variable.
        match env::var_os("CUDAARCHS") {
            Some(architectures) => config.define("CMAKE_CUDA_ARCHITECTURES", architectures),
            None => config.configure_arg("-UCMAKE_CUDA_ARCHITECTURES"),
        };
    }
    config
}

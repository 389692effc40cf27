//! Builds ggml and the shim with cmake, and gives their symbols names that no other ggml has.

mod deployment;
mod link;
mod plan;
mod rename;
mod source;
mod tools;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use deployment::DeploymentTarget;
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
    let backends = [plan.cuda.then_some("cuda"), plan.apple.then_some("metal")].into_iter().flatten();
    for path in ["CMakeLists.txt", "shim", "src/cpu/required.c"].into_iter().chain(backends) {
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

    let deployment_target = plan.apple.then(set_deployment_target).transpose()?;
    tools::require(&plan)?;
    let source = source::locate(&package, &out)?;
    println!("cargo::metadata=source={}", source.display());
    for path in source::inputs(&package) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    configure(&package, &source, &plan, deployment_target).build();
    link::built(&out, &plan)?;
    link::system(&out, &plan);
    Ok(())
}

/// Gives rustc's deployment target to `cc`, from which cmake takes its compiler flags, and returns it.
fn set_deployment_target() -> Result<String, String> {
    let DeploymentTarget { variable, version, raised } =
        DeploymentTarget::ask(Command::new(cargo_var("RUSTC")), &cargo_var("TARGET"))?;
    println!("cargo::rerun-if-env-changed={variable}");
    if raised {
        println!("cargo::warning=ggml needs a later system than rustc builds for: set {variable}={version} or later");
    }
    // SAFETY: the build script has started no other thread.
    unsafe { env::set_var(variable, &version) };
    Ok(version)
}

fn configure(package: &Path, source: &Path, plan: &Plan, deployment_target: Option<String>) -> cmake::Config {
    let mut config = cmake::Config::new(package);
    // Always Release: besides being slow, a debug ggml asserts on NaN.
    config.profile("Release").define("GGML_SOURCE_DIR", source.to_string_lossy().replace('\\', "/"));
    for (name, value) in plan.defines() {
        config.define(name, value);
    }
    // cmake adds a flag of its own from this cached value. For Mac Catalyst that would be the wrong system's.
    if let Some(version) = deployment_target.filter(|_| plan.abi != "macabi") {
        config.define("CMAKE_OSX_DEPLOYMENT_TARGET", version);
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

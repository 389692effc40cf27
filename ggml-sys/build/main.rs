//! Builds ggml with cmake and the exception shim with cc.

mod link;
mod source;
mod tools;

use std::env;
use std::path::{Path, PathBuf};

/// What to build, from the crate's features and the target.
struct Options {
    os: String,
    apple: bool,
    metal: bool,
    cuda: bool,
    vulkan: bool,
    rpc: bool,
    dynamic: bool,
    native: bool,
}

impl Options {
    fn from_cargo() -> Self {
        let feature = |name: &str| env::var_os(format!("CARGO_FEATURE_{name}")).is_some();
        let apple = cargo_var("CARGO_CFG_TARGET_VENDOR") == "apple";
        if feature("METAL") && !apple {
            println!("cargo::warning=the `metal` feature has no effect here: Metal exists only on Apple targets");
        }
        Self {
            os: cargo_var("CARGO_CFG_TARGET_OS"),
            apple,
            metal: apple,
            cuda: feature("CUDA"),
            vulkan: feature("VULKAN"),
            rpc: feature("RPC"),
            dynamic: feature("DYNAMIC_BACKENDS"),
            native: !feature("PORTABLE") && cargo_var("HOST") == cargo_var("TARGET"),
        }
    }
}

fn cargo_var(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    if let Err(message) = build() {
        println!("cargo::error={message}");
    }
}

fn build() -> Result<(), String> {
    let out = PathBuf::from(cargo_var("OUT_DIR"));
    let vendor = Path::new(&cargo_var("CARGO_MANIFEST_DIR")).with_file_name("vendor");
    println!("cargo::rustc-env=GGML_MODULE_DIR={}", out.join("bin").display());
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed={}", vendor.display());
    for name in ["GGML_SOURCE_DIR", "DOCS_RS", "CMAKE", "CUDAARCHS", "CUDA_PATH", "VULKAN_SDK"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    if env::var_os("DOCS_RS").is_some() {
        return Ok(());
    }

    let options = Options::from_cargo();
    tools::require(&options)?;
    let source = source::locate(&vendor, &out)?;
    if env::var_os("GGML_SOURCE_DIR").is_some() {
        println!("cargo::rerun-if-changed={}", source.join("src").display());
    }
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag_if_supported("/EHs") // MSVC otherwise assumes that C functions never throw
        .opt_level(2)
        .include(source.join("include"))
        .include(source.join("src"))
        .file("shim/shim.cpp")
        .files(env::var_os("CARGO_FEATURE_STRICT_DEVICE").map(|_| "shim/strict.cpp"))
        .compile("ggml-rs-shim");
    configure(&vendor, &source, &options).build();
    link::emit(&out, &options)
}

fn configure(vendor: &Path, source: &Path, options: &Options) -> cmake::Config {
    let x86_baseline = !options.native && cargo_var("CARGO_CFG_TARGET_ARCH") == "x86_64";
    let switches = [
        ("BUILD_SHARED_LIBS", options.dynamic),
        ("GGML_BACKEND_DL", options.dynamic),
        ("CMAKE_POSITION_INDEPENDENT_CODE", true),
        ("GGML_NATIVE", options.native && !options.dynamic),
        ("GGML_LLAMAFILE", true),
        ("GGML_CCACHE", false),
        ("GGML_ALL_WARNINGS", false),
        // OpenMP exits the process when it cannot start a thread, and is one more library to ship.
        ("GGML_OPENMP", false),
        ("GGML_BLAS", false),
        ("GGML_METAL", options.metal),
        ("GGML_METAL_EMBED_LIBRARY", options.metal),
        ("GGML_CUDA", options.cuda),
        ("GGML_CUDA_GRAPHS", true),
        ("GGML_CUDA_NCCL", false),
        ("GGML_VULKAN", options.vulkan),
        ("GGML_RPC", options.rpc),
        ("GGML_RPC_RDMA", false),
    ];
    let mut config = cmake::Config::new(vendor);
    // Always Release: besides being slow, a debug ggml asserts on NaN.
    config.profile("Release").define("CMAKE_INSTALL_LIBDIR", "lib");
    config.define("GGML_SOURCE_DIR", source.to_string_lossy().replace('\\', "/"));
    for (name, on) in switches {
        config.define(name, if on { "ON" } else { "OFF" });
    }
    if x86_baseline {
        for extension in ["SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C"] {
            config.define(format!("GGML_{extension}"), "ON");
        }
    }
    if options.dynamic {
        config.define("CMAKE_INSTALL_RPATH", if options.apple { "@loader_path" } else { "$ORIGIN" });
        // ggml refuses GGML_NATIVE for modules, so the compiler is asked directly.
        if options.native && options.os != "windows" && cargo_var("CARGO_CFG_TARGET_ARCH") == "x86_64" {
            config.cflag("-march=native").cxxflag("-march=native");
        }
    }
    config
}

//! Tells cargo what to link.

use std::path::Path;
use std::{env, fs};

use crate::{Options, tools};

pub fn emit(out: &Path, options: &Options) -> Result<(), String> {
    search(&out.join("lib"));
    println!("cargo::metadata=include={}", out.join("include").display());
    if options.dynamic {
        search(&out.join("bin"));
        link("dylib", &["ggml", "ggml-base"]);
        return copy_beside_programs(out).map_err(|error| format!("cannot copy ggml's shared libraries: {error}"));
    }

    link("static", &["ggml", "ggml-cpu"]);
    let backends = [(options.metal, "metal"), (options.cuda, "cuda"), (options.vulkan, "vulkan"), (options.rpc, "rpc")];
    for (_, name) in backends.iter().filter(|(on, _)| *on) {
        link("static", &[&format!("ggml-{name}")]);
    }
    link("static", &["ggml-base"]);

    let windows = options.os == "windows";
    if windows {
        link("dylib", &["advapi32", "ws2_32"]);
    }
    if options.apple {
        link("framework", &["Accelerate", "Foundation", "Metal", "MetalKit"]);
        link_clang_runtime(options);
    }
    if let Some(root) = tools::cuda_root().filter(|_| options.cuda) {
        for folder in ["lib64", "lib64/stubs", "lib", "lib/stubs", "lib/x64"] {
            search(&root.join(folder));
        }
        link("dylib", &["cudart", "cublas", "cublasLt", "cuda"]);
    }
    if options.vulkan {
        if let Some(sdk) = env::var_os("VULKAN_SDK") {
            search(&Path::new(&sdk).join("lib"));
        }
        link("dylib", &[if windows { "vulkan-1" } else { "vulkan" }]);
    }
    Ok(())
}

fn search(folder: &Path) {
    if folder.exists() {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
}

fn link(kind: &str, names: &[&str]) {
    for name in names {
        println!("cargo::rustc-link-lib={kind}={name}");
    }
}

/// Metal's `@available` checks call into clang's runtime, which rustc does not link by itself.
fn link_clang_runtime(options: &Options) {
    let asked = cc::Build::new().get_compiler().to_command().arg("--print-resource-dir").output();
    let Ok(asked) = asked else { return };
    let folder = Path::new(String::from_utf8_lossy(&asked.stdout).trim()).join("lib/darwin");
    if options.os == "macos" && folder.join("libclang_rt.osx.a").exists() {
        search(&folder);
        link("dylib", &["clang_rt.osx"]);
    }
}

/// Puts the libraries and modules in `target/<profile>`, where programs look for them.
fn copy_beside_programs(out: &Path) -> std::io::Result<()> {
    let Some(programs) = out.ancestors().nth(3) else { return Ok(()) };
    for entry in fs::read_dir(out.join("lib"))?.chain(fs::read_dir(out.join("bin"))?) {
        let entry = entry?;
        if entry.path().is_file() {
            fs::copy(entry.path(), programs.join(entry.file_name()))?;
        }
    }
    Ok(())
}

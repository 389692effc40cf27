//! Names a missing build tool before cmake buries the fact in its log.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::plan::Plan;

pub fn require(plan: &Plan) -> Result<(), String> {
    let missing = |what: &str, advice: &str| format!("building ggml needs {what}, which was not found: {advice}");
    let cmake = env::var_os("CMAKE").unwrap_or("cmake".into());
    find(&cmake).ok_or_else(|| missing("cmake", "install it, or set CMAKE to its path"))?;
    for (cpp, language, variable) in [(false, "C", "CC"), (true, "C++", "CXX")] {
        let advice = format!("install one, or set {variable} to its path");
        let compiler = cc::Build::new().cpp(cpp).cargo_warnings(false).try_get_compiler();
        let compiler = compiler.map_err(|_| missing(&format!("a {language} compiler"), &advice))?;
        let name = format!("a {language} compiler ({})", compiler.path().display());
        find(compiler.path().as_os_str()).ok_or_else(|| missing(&name, &advice))?;
    }
    if plan.cuda {
        cuda_root().ok_or_else(|| missing("nvcc", "install the CUDA toolkit, or set CUDA_PATH"))?;
    }
    if plan.vulkan && env::var_os("VULKAN_SDK").is_none() {
        find("glslc".as_ref()).ok_or_else(|| missing("glslc", "install the Vulkan SDK, or set VULKAN_SDK"))?;
    }
    Ok(())
}

/// The folder that holds the CUDA toolkit's `bin`.
pub fn cuda_root() -> Option<PathBuf> {
    let from_nvcc = || Some(find("nvcc".as_ref())?.parent()?.parent()?.to_owned());
    env::var_os("CUDA_PATH").map(PathBuf::from).or_else(from_nvcc)
}

fn find(program: &OsStr) -> Option<PathBuf> {
    let on_path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&on_path).chain([PathBuf::new()]);
    let candidates = folders.map(|folder| folder.join(Path::new(program)));
    candidates.flat_map(|path| [path.with_extension("exe"), path]).find(|path| path.is_file())
}

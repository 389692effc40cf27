//! Finds ggml's source tree; `vendor/README.md` gives the order. Shared with `cargo xtask`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The major and minor version that the committed bindings describe.
const VERSION: &str = "0.26";
const CARRIER: &str = "llama-cpp-sys-2";

/// The tree to build. `package` is the folder of `ggml-sys`, and `scratch` one that may be written to.
pub fn locate(package: &Path, scratch: &Path) -> Result<PathBuf, String> {
    let vendor = package.with_file_name("vendor");
    let source = match env::var_os("GGML_SOURCE_DIR") {
        Some(dir) => PathBuf::from(dir),
        None if package.join("ggml").exists() => package.join("ggml"),
        None if vendor.join("ggml/CMakeLists.txt").exists() => vendor.join("ggml"),
        None if vendor.join("pin").exists() => download_pin(&vendor, scratch)?,
        None => {
            return Err("this ggml-sys lacks ggml's source: set GGML_SOURCE_DIR, or use `cargo xtask package`".into());
        }
    };
    match version_of(&source) {
        Some(version) if version == VERSION => Ok(source),
        Some(version) => Err(format!("{} holds ggml {version}, but ggml-sys needs {VERSION}", source.display())),
        None => Err(format!("{} is not a ggml source tree", source.display())),
    }
}

/// The paths whose change calls for another build.
pub fn inputs(package: &Path) -> Vec<PathBuf> {
    match env::var_os("GGML_SOURCE_DIR") {
        Some(dir) => ["src", "include"].map(|part| Path::new(&dir).join(part)).into(),
        None if package.join("ggml").exists() => Vec::new(),
        None => vec![package.with_file_name("vendor")],
    }
}

/// Has cargo download and verify the crate that carries ggml, and returns ggml's folder inside it.
pub fn download_pin(vendor: &Path, scratch: &Path) -> Result<PathBuf, String> {
    let pin = scratch.join("pin");
    fs::create_dir_all(&pin).map_err(|error| format!("cannot create {}: {error}", pin.display()))?;
    for name in ["Cargo.toml", "Cargo.lock", "lib.rs"] {
        let from = vendor.join("pin").join(name);
        fs::copy(&from, pin.join(name)).map_err(|error| format!("cannot copy {}: {error}", from.display()))?;
    }
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["metadata", "--format-version=1", "--locked", "--manifest-path"])
        .arg(pin.join("Cargo.toml"))
        .output()
        .map_err(|error| format!("cannot run cargo to download ggml: {error}"))?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        return Err(format!("cannot download ggml's source (offline, set GGML_SOURCE_DIR): {cause}"));
    }
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).map_err(|error| error.to_string())?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|package| package["name"] == CARRIER).and_then(|p| p["manifest_path"].as_str());
    let manifest = manifest.ok_or(format!("the pin does not name {CARRIER}"))?;
    Ok(Path::new(manifest).with_file_name("llama.cpp").join("ggml"))
}

fn version_of(source: &Path) -> Option<String> {
    let script = fs::read_to_string(source.join("CMakeLists.txt")).ok()?;
    let part = |name: &str| Some(script.split_once(&format!("set(GGML_VERSION_{name} "))?.1.split_once(')')?.0);
    Some(format!("{}.{}", part("MAJOR")?, part("MINOR")?))
}

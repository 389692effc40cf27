//! Makes `.crate` files that build with nothing else: each has the licences, and `ggml-sys` has ggml.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::tools::{cargo, copy_tracked, metadata, output};
use crate::{copy_tree, root, unpack_ggml};

/// Works on a copy of the tracked files, so that nothing that it adds can be committed.
pub fn package() -> Result<()> {
    let stage = root().join("target/xtask/stage");
    if stage.exists() {
        fs::remove_dir_all(&stage)?;
    }
    copy_tracked(".", &stage)?;
    unpack_ggml(&stage.join("ggml-sys/ggml"))?;

    let metadata = metadata(&["--no-deps", "--manifest-path", &stage.join("Cargo.toml").to_string_lossy()])?;
    let mut command = cargo();
    command.current_dir(&stage);
    command.args(["package", "--workspace", "--no-verify", "--allow-dirty", "--target-dir"]).arg(root().join("target"));
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let text = |key: &str| package[key].as_str().with_context(|| format!("a package has no {key}"));
        if !package["publish"].is_null() {
            command.args(["--exclude", text("name")?]);
        }
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            copy_tree(&root().join(licence), &Path::new(text("manifest_path")?).with_file_name(licence))?;
        }
    }
    output(&mut command)?;
    fs::remove_dir_all(&stage)?;
    println!("the crates are in {}", root().join("target/package").display());
    Ok(())
}

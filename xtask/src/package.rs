//! Makes `.crate` files that build with nothing else: each has the licences, and `ggml-sys` has ggml.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{copy_tree, root, unpack_ggml};

/// Works on a copy of the tracked files, so that nothing that it adds can be committed.
pub fn package() -> Result<()> {
    let stage = root().join("target/xtask/stage");
    if stage.exists() {
        fs::remove_dir_all(&stage)?;
    }
    for file in output(Command::new("git").args(["ls-files", "-z"]).current_dir(root()))?.split_terminator('\0') {
        let to = stage.join(file);
        fs::create_dir_all(to.with_file_name(""))?;
        copy_tree(&root().join(file), &to)?;
    }
    unpack_ggml(&stage.join("ggml-sys/ggml"))?;

    let cargo = || {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.current_dir(&stage);
        command
    };
    let metadata = output(cargo().args(["metadata", "--format-version=1", "--no-deps"]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut command = cargo();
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

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

//! Running cargo, rustc and git on this workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{copy_tree, root};

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    // `cargo run` describes this package in these, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
}

/// What the command wrote to stdout. It must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{} failed", command.get_program().display());
    Ok(String::from_utf8(output.stdout)?)
}

pub fn metadata(arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&output(cargo().args(["metadata", "--format-version=1"]).args(arguments))?)?)
}

pub fn target_dir() -> Result<PathBuf> {
    Ok(metadata(&["--no-deps"])?["target_directory"].as_str().context("cargo names no target folder")?.into())
}

/// Copies the files that git tracks and that match `pathspec`, as they are now.
pub fn copy_tracked(pathspec: &str, folder: &Path) -> Result<()> {
    for file in
        output(Command::new("git").args(["ls-files", "-z", pathspec]).current_dir(root()))?.split_terminator('\0')
    {
        let to = folder.join(file);
        fs::create_dir_all(to.with_file_name(""))?;
        copy_tree(&root().join(file), &to)?;
    }
    Ok(())
}

/// Replaces a folder with the archive `FOLDER.zip` or `FOLDER.tar.gz`. cmake writes both, on every system.
pub fn pack(folder: &Path, zip: bool) -> Result<PathBuf> {
    let name = folder.file_name().context("a folder has no name")?;
    let (extension, options) =
        if zip { ("zip", ["cf", "--format=zip"]) } else { ("tar.gz", ["czf", "--format=gnutar"]) };
    let archive = folder.with_file_name(format!("{}.{extension}", name.display()));
    let mut cmake = Command::new(env::var_os("CMAKE").unwrap_or("cmake".into()));
    cmake.current_dir(folder.with_file_name("")).args(["-E", "tar", options[0]]).arg(&archive);
    output(cmake.arg(options[1]).arg(name))?;
    fs::remove_dir_all(folder)?;
    Ok(archive)
}

//! `cargo xtask dist`: an archive of the programs and the C library for other machines, with their licences.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::options::Options;
use crate::tools::{cargo, output, pack, rustc, target_dir};
use crate::{capi, copy_tree, licences, root};

const USAGE: &str = "usage: cargo xtask dist [OPTIONS]
  --features LIST  more features, such as cuda or vulkan
  --profile NAME   the cargo profile (default: release)
  --target TRIPLE  build for another target";

const PROGRAMS: [&str; 7] = ["tts-cli", "stt-cli", "llm-cli", "codec-cli", "moshi-cli", "ggml-serve", "rpc-worker"];

/// Prints the archive's path, and nothing else, to stdout.
pub fn build(arguments: &[&str]) -> Result<()> {
    if arguments.contains(&"--help") {
        println!("{USAGE}");
        return Ok(());
    }
    let mut options = Options::parse(arguments, USAGE)?;
    // `rpc-worker` gives the programs `rpc` in any case.
    options.features.extend(["portable", "rpc"]);
    let host = output(rustc().arg("--print=host-tuple"))?;
    let target = options.target.unwrap_or(host.trim());

    let folder = target_dir()?.join("dist").join(format!("ggml-rs-{}-{target}", env!("CARGO_PKG_VERSION")));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(folder.join("bin"))?;

    let programs = select_programs(&options, target);
    install_programs(&programs, &options, &folder.join("bin"))?;
    capi::install(&capi::compile(&options)?, &folder)?;
    licences::write(&[programs, capi::select(&options)], target, &folder.join("licences"))?;
    copy_tree(&root().join("xtask/dist/README.txt"), &folder.join("README.txt"))?;
    println!("{}", pack(&folder, target.contains("windows"))?.display());
    Ok(())
}

/// The packages and features, as cargo takes them.
fn select_programs(options: &Options, target: &str) -> Vec<String> {
    let mut features = options.features.clone();
    // With it, tts-cli would not start on a Linux that lacks ALSA.
    if target.contains("apple") || target.contains("windows") {
        features.push("tts-cli/play");
    }
    let packages = PROGRAMS.iter().map(|name| format!("--package={name}"));
    packages.chain([format!("--features={}", features.join(","))]).collect()
}

fn install_programs(selection: &[String], options: &Options, bin: &Path) -> Result<()> {
    let mut cargo = cargo();
    cargo.args(["build", "--locked", "--message-format=json-render-diagnostics"]);
    for line in output(cargo.args(selection).args(options.for_cargo()))?.lines() {
        if let Some(program) = serde_json::from_str::<Value>(line)?["executable"].as_str() {
            capi::copy_into(Path::new(program), bin)?;
        }
    }
    ensure!(bin.read_dir()?.count() == PROGRAMS.len(), "cargo did not build exactly {PROGRAMS:?}");
    Ok(())
}

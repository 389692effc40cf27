//! `cargo xtask capi`: builds the C libraries, and installs them with their header and pkg-config files.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::options::Options;
use crate::tools::{cargo, rustc, target_dir};

const USAGE: &str = "usage: cargo xtask capi [OPTIONS]
  --features LIST  features of ggml-models, such as cuda, vulkan or portable
  --no-hub         leave out downloads from the Hugging Face Hub, and with them TLS
  --profile NAME   the cargo profile (default: release)
  --target TRIPLE  build for another target
  --prefix FOLDER  where to install (default: target/capi)
  --reuse-tests    link the unoptimised code that `cargo test --workspace` builds; only with --prefix";

const IOS_VERSION: &str = "IPHONEOS_DEPLOYMENT_TARGET";

/// What cargo and rustc said while they built.
#[derive(Default)]
pub struct Built {
    /// The root package's libraries.
    files: Vec<PathBuf>,
    /// Where its build script wrote.
    generated: PathBuf,
    /// Folders of native libraries, as `-L` takes them.
    native_paths: Vec<String>,
    /// What rustc says that the archive needs.
    system_libraries: String,
}

pub fn build(arguments: &[&str]) -> Result<()> {
    if arguments.contains(&"--help") {
        println!("{USAGE}");
        return Ok(());
    }
    let options = Options::parse(arguments, USAGE)?;
    let Options { features, no_hub, profile, target, prefix, reuse_tests } = &options;
    let is_custom = !features.is_empty() || *no_hub || profile.is_some() || target.is_some();
    ensure!(!(*reuse_tests && is_custom), "--reuse-tests takes the tests' own features, profile and target");
    ensure!(!*reuse_tests || prefix.is_some(), "--reuse-tests needs --prefix, as its code is not optimised");
    let target_dir = target_dir()?;
    let built = if options.reuse_tests { link_tested(&target_dir.join("xtask/capi"))? } else { compile(&options)? };
    let prefix = options.prefix.map_or(target_dir.join("capi"), PathBuf::from);
    install(&built, &prefix).with_context(|| format!("cannot install into {}", prefix.display()))?;
    println!("installed the C library in {}", prefix.display());
    Ok(())
}

/// Has rustc list the archive's needs, and names the shared library so that programs record no path to it.
///
/// rustc also exports the C functions of dependencies, as llguidance has. An ELF linker can hide those of `archives`.
fn rustc_flags(target: Option<&str>, archives: &str) -> Vec<String> {
    let is = |word, on_host| target.map_or(on_host, |target| target.contains(word));
    let mut flags = vec!["--print=native-static-libs".into()];
    if is("apple", cfg!(target_vendor = "apple")) {
        flags.push("-Clink-arg=-Wl,-install_name,@rpath/libggml_models.dylib".into());
    } else if !is("windows", cfg!(windows)) {
        flags.push("-Clink-arg=-Wl,-soname,libggml_models.so".into());
        flags.push(format!("-Clink-arg=-Wl,--exclude-libs={archives}"));
    }
    flags
}

/// The package and features, as cargo takes them.
pub fn select(options: &Options) -> Vec<String> {
    let features = [&[if options.no_hub { "capi" } else { "capi,hub" }], &options.features[..]].concat();
    vec!["--package=ggml-models".into(), format!("--features={}", features.join(","))]
}

pub fn compile(options: &Options) -> Result<Built> {
    let mut cargo = cargo();
    cargo.args(["rustc", "--lib", "--crate-type=staticlib,cdylib", "--message-format=json"]);
    cargo.args(select(options)).args(options.for_cargo());
    // iOS's counterpart of the deployment target in .cargo/config.toml.
    if options.target.is_some_and(|target| target.contains("-ios")) && env::var_os(IOS_VERSION).is_none() {
        cargo.env(IOS_VERSION, "16.0");
    }
    run_cargo(cargo.arg("--").args(rustc_flags(options.target, "ALL")))
}

/// Any other choice of packages or targets changes the dependencies' features or debug settings, and cargo then compiles
/// most of them again. So this asks for the tests themselves, and wraps the rlib that they link.
fn link_tested(scratch: &Path) -> Result<Built> {
    let mut built = run_cargo(cargo().args(["test", "--workspace", "--no-run", "--message-format=json"]))?;
    let is_rlib = |file: &&PathBuf| file.extension().is_some_and(|ending| ending == "rlib");
    let rlib = built.files.iter().find(is_rlib).context("cargo built no ggml-models")?;
    let folder = rlib.parent().context("the rlib is in no folder")?;
    let dependencies = if folder.ends_with("deps") { folder.into() } else { folder.join("deps") };

    let (source, out) = (scratch.join("ggml_models.rs"), scratch.join("out"));
    fs::create_dir_all(&out)?;
    fs::write(&source, "extern crate tested;\n")?;
    // Our own functions come from an archive too here, so only llguidance's is named.
    let names = fs::read_dir(&dependencies)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let hidden: Vec<_> = names.filter(|name| name.starts_with("libllguidance-") && name.ends_with(".rlib")).collect();
    let mut rustc = rustc();
    rustc.arg(source).args(["--crate-type=staticlib,cdylib", "--edition=2024", "--out-dir"]).arg(&out);
    rustc.arg(format!("--extern=tested={}", rlib.display())).arg(format!("-Ldependency={}", dependencies.display()));
    let output = rustc
        .args(built.native_paths.iter().map(|path| format!("-L{path}")))
        .args(rustc_flags(None, &hidden.join(":")))
        .output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "rustc failed:\n{said}");
    built.system_libraries = said.lines().find_map(system_libraries).unwrap_or_default();
    built.files = fs::read_dir(out)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    Ok(built)
}

fn system_libraries(note: &str) -> Option<String> {
    Some(note.split_once("native-static-libs: ")?.1.into())
}

fn run_cargo(cargo: &mut Command) -> Result<Built> {
    let mut child = cargo.stdout(Stdio::piped()).spawn().context("cannot run cargo")?;
    let mut built = Built::default();
    for line in BufReader::new(child.stdout.take().context("cargo has no output")?).lines() {
        let Ok(message) = serde_json::from_str::<Value>(&line?) else { continue };
        let strings = |key: &str| message[key].as_array().into_iter().flatten().filter_map(Value::as_str);
        match message["reason"].as_str() {
            Some("compiler-artifact")
                if message["target"]["name"] == "ggml_models" && message["profile"]["test"] == false =>
            {
                built.files = strings("filenames").map(PathBuf::from).collect();
            }
            Some("build-script-executed") => {
                built.native_paths.extend(strings("linked_paths").map(String::from));
                let out = PathBuf::from(message["out_dir"].as_str().unwrap_or_default());
                if out.join("ggml_models.pc").exists() {
                    built.generated = out;
                }
            }
            Some("compiler-message") if message["message"]["level"] == "note" => {
                built.system_libraries.extend(message["message"]["message"].as_str().and_then(system_libraries));
            }
            Some("compiler-message") => eprint!("{}", message["message"]["rendered"].as_str().unwrap_or_default()),
            _ => {}
        }
    }
    ensure!(child.wait()?.success(), "cargo failed");
    Ok(built)
}

pub fn install(built: &Built, prefix: &Path) -> Result<()> {
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    fs::create_dir_all(&include)?;
    fs::create_dir_all(lib.join("pkgconfig"))?;
    copy_into(&built.generated.join("ggml_models.h"), &include)?;
    copy_into(&crate::root().join("include/module.modulemap"), &include)?;
    for name in ["ggml_models.pc", "ggml_models_static.pc"] {
        let text = fs::read_to_string(built.generated.join(name))?;
        fs::write(lib.join("pkgconfig").join(name), with_libraries(&text, &built.system_libraries))?;
    }
    for file in built.files.iter().filter(|file| file.is_file()) {
        let installed = copy_into(file, &lib)?;
        // Linkers prefer a shared library of the same name, so the archive gets a second name that has none.
        let second = match file.file_name().and_then(|name| name.to_str()) {
            Some("libggml_models.a") => lib.join("libggml_models_static.a"),
            Some("ggml_models.lib") => lib.join("ggml_models_static.lib"),
            _ => continue,
        };
        let _ = fs::remove_file(&second);
        fs::hard_link(&installed, &second).or_else(|_| fs::copy(&installed, &second).map(drop))?;
    }
    Ok(())
}

/// The old file is removed, not overwritten, as a running program may have it mapped.
pub fn copy_into(file: &Path, folder: &Path) -> Result<PathBuf> {
    let copy = folder.join(file.file_name().context("a file has no name")?);
    let _ = fs::remove_file(&copy);
    fs::copy(file, &copy).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(copy)
}

/// Adds to `Libs`, the last line, whatever rustc lists that the build script could not know of.
fn with_libraries(pkg_config: &str, needed: &str) -> String {
    let mut text = pkg_config.trim_end().to_owned();
    let mut words = needed.split_whitespace();
    while let Some(word) = words.next() {
        let flag = match (word, word.strip_suffix(".lib")) {
            ("-framework", _) => format!("-framework {}", words.next().unwrap_or_default()),
            (_, Some(name)) => format!("-l{name}"),
            // The C compiler adds its own runtime, in whichever form the program wants.
            ("-lc" | "-lgcc_s" | "-lSystem", _) => continue,
            _ if word.starts_with("-lclang_rt") => continue,
            _ if word.starts_with("-l") => word.into(),
            _ => continue,
        };
        if !format!("{text} ").contains(&format!(" {flag} ")) {
            text = format!("{text} {flag}");
        }
    }
    text + "\n"
}

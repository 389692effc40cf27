//! Misuses that the types forbid. Only error codes and lines are compared, as rustc's wording changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// The builds of this crate beside the test, newest first.
fn libraries(folder: &Path) -> Vec<PathBuf> {
    let is_library = |name: &str| name.starts_with("libggml_rs-") && name.ends_with(".rlib");
    let mut files: Vec<_> = folder.read_dir().unwrap().flatten().collect();
    files.retain(|file| is_library(&file.file_name().to_string_lossy()));
    files.sort_by_key(|file| file.metadata().unwrap().modified().unwrap());
    files.iter().rev().map(|file| file.path()).collect()
}

/// The line and code of each error, and rustc's own text. A lifetime error has no code.
fn errors(source: &Path, library: &Path, folder: &Path) -> (Vec<(usize, String)>, String) {
    let scratch = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json"]).arg(source);
    rustc.arg("--out-dir").arg(scratch.path()).arg(format!("--extern=ggml_rs={}", library.display()));
    rustc.arg(format!("-Ldependency={}", folder.display()));
    // With `--target`, procedural macros are in the host's folder, one level up.
    if let (Some(target), Some(profile)) = (folder.ancestors().nth(3), folder.parent().and_then(Path::file_name)) {
        rustc.arg(format!("-Ldependency={}", target.join(profile).join("deps").display()));
    }
    let output = rustc.output().expect("rustc is on the path");

    let (mut errors, mut text) = (Vec::new(), String::new());
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        let message: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("rustc said: {line}"));
        let mut spans = message["spans"].as_array().into_iter().flatten();
        if let Some(span) = spans.find(|span| span["is_primary"] == true).filter(|_| message["level"] == "error") {
            let uncoded = if message["message"].to_string().contains("lifetime") { "lifetime" } else { "no code" };
            let code = message["code"]["code"].as_str().unwrap_or(uncoded);
            errors.push((span["line_start"].as_u64().unwrap() as usize, code.to_owned()));
            text += message["rendered"].as_str().unwrap_or_default();
        }
    }
    (errors, text)
}

#[test]
fn each_misuse_fails_to_compile_for_its_own_reason() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hazards/misuses.rs");
    let marks = (1..).zip(include_str!("misuses.rs").lines().map(|line| line.split_once("; // ")));
    let marked: BTreeMap<usize, &str> = marks.filter_map(|(line, mark)| Some((line, mark?.1))).collect();
    assert!(!marked.is_empty());

    let folder = std::env::current_exe().unwrap().with_file_name("");
    let attempts = libraries(&folder).into_iter().map(|library| errors(&source, &library, &folder));
    let mut by_this_compiler = attempts.filter(|(errors, _)| errors.iter().all(|(_, code)| code != "E0514"));
    let (actual, text) = by_this_compiler.next().expect("this rustc has built the crate");
    for (line, code) in &actual {
        assert!(marked.get(line).is_some_and(|codes| codes.contains(code)), "line {line} gives {code}:\n{text}");
    }
    for line in marked.keys() {
        assert!(actual.iter().any(|(failed, _)| failed == line), "line {line} compiles");
    }
}

//! Reads this build's libraries with `nm`, which shares nothing with the code that renamed them.

#![cfg(not(feature = "dynamic-backends"))]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run;

fn symbols(file: &Path, options: &[&str]) -> BTreeSet<String> {
    let listing = run(Command::new("nm").arg("--portability").args(options).arg(file));
    listing.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
}

fn out(path: &str) -> PathBuf {
    Path::new(env!("OUT_DIR")).join(path)
}

/// What a stock build of the same back ends defines.
fn stock_names() -> BTreeSet<String> {
    let files = out("lib").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let names: BTreeSet<_> = files.flat_map(|path| symbols(&path, &["--extern-only", "--defined-only"])).collect();
    for name in ["ggml_init", "gguf_init_empty", "quantize_row_q4_0", "llamafile_sgemm", "ggml_table_f32_f16"] {
        assert!(names.contains(name), "{name}");
    }
    assert!(names.iter().any(|name| name.starts_with("_ZN4ggml3cpu")));
    // Not ggml's: clang puts this in whatever it compiles.
    names.into_iter().filter(|name| name != "__clang_call_terminate").collect()
}

#[test]
fn the_archive_defines_and_uses_every_symbol_under_its_new_name_only() {
    let (archive, stock) = (out("renamed/libggml-renamed.a"), stock_names());
    let kept: Vec<_> = symbols(&archive, &["--extern-only"]).intersection(&stock).cloned().collect();
    assert_eq!(kept, [""; 0]);
    let defined = symbols(&archive, &["--extern-only", "--defined-only"]);
    let lost: Vec<_> = stock.iter().filter(|name| !defined.contains(&format!("grs_{name}"))).collect();
    assert_eq!(lost, [""; 0]);
}

#[test]
fn a_rust_program_holds_no_stock_name() {
    let linked = symbols(&std::env::current_exe().unwrap(), &[]);
    assert!(linked.contains("grs_ggml_cpu_init"));
    assert_eq!(linked.intersection(&stock_names()).collect::<Vec<_>>(), [""; 0]);
}

/// Such code would run before `check_cpu` can.
#[test]
fn the_cpu_back_end_has_no_static_initialiser() {
    let initialisers = |archive: &str| {
        symbols(&out(archive), &[]).into_iter().filter(|name| name.starts_with("_GLOBAL__sub_I")).collect::<Vec<_>>()
    };
    assert!(!initialisers("lib/libggml-base.a").is_empty(), "this compiler gives initialisers another name");
    assert_eq!(initialisers("lib/libggml-cpu.a"), [""; 0]);
}

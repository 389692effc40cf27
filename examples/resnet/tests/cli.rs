//! The program against transformers, on the cases of `tests/oracles/make_resnet_case.py`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ggml_test_support::{device, fixture, read_json, rounds_operands, seeded, write_safetensors};
use tempfile::TempDir;

fn run(model: &Path, picture: &Path) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_resnet"));
    let device = if rounds_operands() { device().name().to_owned() } else { "cpu".into() };
    command.args(["--device", &device, "--top", "1000", "--model"]).args([model, picture]).output().unwrap()
}

/// `exact.png` needs no resizing. For the others, the reference rounds to 8 bits between its two passes.
fn compare(model: &Path, case: &Path) {
    let expected: BTreeMap<String, Vec<(f32, String)>> = read_json(&case.join("expected.json"));
    assert_eq!(expected.len(), 3);
    for (picture, classes) in expected {
        let output = run(model, &case.join(&picture));
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let ours: Vec<_> = text.lines().map(|line| line.split_once('\t').unwrap()).collect();
        assert_eq!(ours[0].1, classes[0].1, "{picture}");
        let error = |(probability, label): &(f32, String)| {
            (ours.iter().find(|line| line.1 == label).unwrap().0.parse::<f32>().unwrap() - probability).abs()
        };
        let worst = classes.iter().map(error).fold(0.0, f32::max);
        println!("{picture}: probabilities within {worst:e}");
        let exact = if rounds_operands() { 2e-3 } else { 1e-5 };
        assert!(worst <= if picture == "exact.png" { exact } else { 0.02 }, "{picture}: {worst}");
    }
}

fn small_model() -> TempDir {
    let folder = TempDir::new().unwrap();
    let weights = seeded::weights(&fixture("resnet/weights.json"));
    write_safetensors(&folder.path().join("model.safetensors"), weights.values());
    fs::copy(fixture("resnet/config.json"), folder.path().join("config.json")).unwrap();
    folder
}

#[test]
fn a_small_resnet_matches_transformers() {
    compare(small_model().path(), &fixture("resnet"));
}

#[test]
#[ignore = "downloads microsoft/resnet-50: run tests/slow.sh resnet"]
fn resnet_50_matches_transformers() {
    compare(Path::new("microsoft/resnet-50"), &PathBuf::from(std::env::var_os("GGML_RESNET_CASE").unwrap()));
}

#[test]
fn a_sliver_is_classified_and_another_file_is_named() {
    let model = small_model();
    let sliver = model.path().join("sliver.png");
    image::GrayImage::new(60_000, 1).save(&sliver).unwrap();
    assert!(run(model.path(), &sliver).status.success());
    let output = run(model.path(), &model.path().join("config.json"));
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("config.json"));
}

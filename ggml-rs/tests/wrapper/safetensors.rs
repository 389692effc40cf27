//! Reading safetensors, shards and folders.

use std::fs::{self, File};

use ggml_rs::{Checkpoint, DType};
use tempfile::tempdir;

use crate::files::{Gguf, damage, put, read_all, safetensors, with_header};
use crate::support::assert_fails;

/// 1.5 and -2 in each type.
fn sample() -> Vec<u8> {
    safetensors(&[
        ("single", "F32", &[2, 1], &[0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0]),
        ("ids", "I64", &[], &[0; 8]),
        ("half", "F16", &[1, 2], &[0, 0x3e, 0, 0xc0]),
        ("brain", "BF16", &[2], &[0xc0, 0x3f, 0, 0xc0]),
    ])
}

#[test]
fn every_float_type() {
    let folder = tempdir().unwrap();
    let checkpoint = Checkpoint::open(put(folder.path(), "misnamed.gguf", sample())).unwrap();
    assert_eq!((checkpoint.is_gguf(), checkpoint.metadata()["format"].as_str()), (false, Some("pt")));
    for (name, dtype, shape) in
        [("single", DType::F32, &[2, 1][..]), ("half", DType::F16, &[1, 2]), ("brain", DType::BF16, &[2])]
    {
        let tensor = checkpoint.read(name).unwrap();
        assert_eq!((tensor.dtype(), tensor.shape(), tensor.to_f32().unwrap()), (dtype, shape, vec![1.5, -2.0]));
    }
    assert_fails(checkpoint.read("ids"), "has type I64");
}

#[test]
fn truncations_and_edits() {
    damage(&sample(), sample().len() - 24);
}

#[test]
fn malformed_headers() {
    let max = u64::MAX;
    let entries = [
        "[3]|[0,8]",
        "[2]|[8,0]",
        "[1]|[4,8]",
        "[-2]|[0,8]",
        &format!("[{max},{max}]|[0,8]"),
        &format!("[2]|[0,{max}]"),
    ];
    for (shape, offsets) in entries.map(|entry| entry.split_once('|').unwrap()) {
        let json = format!(r#"{{"a":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}}}"#);
        assert_fails(read_all(&with_header(&json, &[0; 8])), "damaged");
    }
    assert_fails(read_all(&[&max.to_le_bytes()[..], b"{}"].concat()), "header is over");
    assert_fails(read_all(&with_header(&r#"{"a":"#.repeat(100_000), &[])), "damaged");
    assert_fails(read_all(&safetensors(&[("a", "F32", &[0], &[])])), "empty axis");
}

#[test]
fn a_file_that_shrinks_after_it_is_opened() {
    let folder = tempdir().unwrap();
    let path = put(folder.path(), "m.safetensors", sample());
    let checkpoint = Checkpoint::open(&path).unwrap();
    File::options().write(true).open(&path).unwrap().set_len(10).unwrap();
    assert_fails(checkpoint.read("half"), "m.safetensors");
}

#[test]
fn shards() {
    let folder = tempdir().unwrap();
    let shard =
        |file, name, value: f32| put(folder.path(), file, safetensors(&[(name, "F32", &[1], &value.to_le_bytes())]));
    let index = |json: &str| put(folder.path(), "model.safetensors.index.json", json);
    shard("one.safetensors", "a", 1.0);
    let second = shard("two.safetensors", "b", 2.0);
    assert_fails(Checkpoint::open(&folder), "name one of one.safetensors, two.safetensors");

    let path = index(r#"{"weight_map":{"a":"one.safetensors","b":"two.safetensors"}}"#);
    for path in [&path, folder.path()] {
        let checkpoint = Checkpoint::open(path).unwrap();
        assert_eq!(["a", "b"].map(|name| checkpoint.read(name).unwrap().to_f32().unwrap()[0]), [1.0, 2.0]);
    }
    shard("two.safetensors", "a", 2.0);
    assert_fails(Checkpoint::open(&folder), "`a` appears twice");
    put(folder.path(), "two.safetensors", Gguf::default().tensor("b", 0, &[1], &[0; 4]).bytes());
    assert_fails(Checkpoint::open(&folder), "mixes GGUF and safetensors");
    fs::remove_file(second).unwrap();
    assert_fails(Checkpoint::open(&folder), "two.safetensors");

    assert_fails(Checkpoint::open(index(r#"{"weight_map":{"a":"../one.safetensors"}}"#)), "not a file name");
    assert_fails(Checkpoint::open(index(r#"{"weight_map":{"a":1}}"#)), "not a file name");
    assert_fails(Checkpoint::open(index("[]")), "no weight_map");
    assert_fails(Checkpoint::open(index("{")), "damaged");
    File::create(&path).unwrap().set_len(65 << 20).unwrap();
    assert_fails(Checkpoint::open(&path), "limit");
}

#[test]
fn brackets_in_strings_are_not_nesting() {
    let json = r#"{"__metadata__":{"a\\":"[[[[[\"{{{{{"}}"#;
    let folder = tempdir().unwrap();
    let checkpoint = Checkpoint::open(put(folder.path(), "m.safetensors", with_header(json, &[]))).unwrap();
    assert_eq!(checkpoint.metadata()["a\\"].as_str(), Some("[[[[[\"{{{{{"));
}

#[test]
fn foreign_files() {
    assert_fails(read_all(b""), "empty");
    assert_fails(read_all(b"PK\x03\x04 and the rest"), "PyTorch");
    assert_fails(read_all(b"version https://git-lfs"), "git lfs pull");
    assert_fails(read_all(b"\n<!DOCTYPE html>"), "web page");
    assert_fails(read_all(b"RIFF....WAVEfmt "), "not a GGUF or safetensors file");
    let folder = tempdir().unwrap();
    put(folder.path(), "._model.safetensors", "left by macOS");
    assert_fails(Checkpoint::open(&folder), "no .safetensors or .gguf file");
    assert_fails(Checkpoint::open(folder.path().join("absent.gguf")), "absent.gguf");
}

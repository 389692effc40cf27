//! Reading and writing GGUF.

use std::collections::BTreeMap;
use std::fs;

use ggml_rs::{Checkpoint, DType, Error, TensorInfo, Value, write_gguf};
use tempfile::tempdir;

use crate::files::{Gguf, damage, f32_bytes, gguf_array, gguf_string, put, read_all};
use crate::host::{ggml_block, ggml_id, values};
use crate::support::{Rng, assert_fails, host};

/// A key of each type, in the order of their names.
fn with_every_value(file: Gguf) -> (Gguf, BTreeMap<String, Value>) {
    let words = Value::Array(vec![Value::String("é".into()), Value::String(String::new())]);
    let word_bytes = gguf_array(8, 2, &[gguf_string("é"), gguf_string("")].concat());
    let cases = [
        (0, vec![200], Value::U8(200)),
        (1, vec![0xff], Value::I8(-1)),
        (2, vec![1, 2], Value::U16(513)),
        (3, vec![0xfe, 0xff], Value::I16(-2)),
        (4, vec![1, 0, 1, 0], Value::U32(65_537)),
        (5, vec![0xfd, 0xff, 0xff, 0xff], Value::I32(-3)),
        (6, vec![0, 0, 0xc0, 0x3f], Value::F32(1.5)),
        (7, vec![1], Value::Bool(true)),
        (8, gguf_string("text"), Value::String("text".into())),
        (9, gguf_array(9, 1, &word_bytes), Value::Array(vec![words])),
        (10, vec![0xff; 8], Value::U64(u64::MAX)),
        (11, vec![0xff; 8], Value::I64(-1)),
        (12, vec![0, 0, 0, 0, 0, 0, 0xf8, 0x3f], Value::F64(1.5)),
    ];
    let file = cases.iter().fold(file, |file, (kind, bytes, _)| file.key(&format!("k{kind:02}"), *kind, bytes));
    (file, cases.into_iter().map(|(kind, _, value)| (format!("k{kind:02}"), value)).collect())
}

#[test]
fn metadata_and_tensors() {
    let (folder, x, long_name) = (tempdir().unwrap(), Rng(1).array(&[2, 3]), "layer.".repeat(50));
    for file in [Gguf::default(), Gguf::aligned(8), Gguf::aligned(256)] {
        let (file, metadata) = with_every_value(file);
        let file = file.tensor("ids", 26, &[1], &[0; 4]).tensor(&long_name, 0, &[3, 2], &f32_bytes(&x));
        let checkpoint = Checkpoint::open(put(folder.path(), "any.name", file.bytes())).unwrap();
        assert!(checkpoint.is_gguf());
        metadata.iter().for_each(|(key, value)| assert_eq!(&checkpoint.metadata()[key], value));
        assert_eq!((values(&checkpoint.read(&long_name).unwrap()), checkpoint.data_bytes()), (x.clone(), 24));
        assert_fails(checkpoint.read("ids"), "has type I32 (number 26)");
        assert_fails(checkpoint.read("absent"), "`absent` is missing from");
    }
}

#[test]
fn values_convert_only_when_they_fit() {
    assert_eq!((Value::I8(-1).as_i64(), Value::I8(-1).as_usize()), (Some(-1), None));
    assert_eq!((Value::U64(u64::MAX).as_i64(), Value::F32(1.0).as_i64()), (None, None));
    assert_eq!((Value::U16(7).as_f64(), Value::U8(1).as_bool(), Value::U8(1).as_str()), (Some(7.0), None, None));
}

#[test]
fn type_numbers_are_those_of_ggml() {
    let folder = tempdir().unwrap();
    for &dtype in DType::ALL {
        let (count, size) = ggml_block(dtype);
        let data: Vec<u8> = (0..2 * size).map(|at| at as u8).collect();
        #[allow(clippy::unnecessary_cast, reason = "the enum is signed on Windows")]
        let file = Gguf::default().tensor("t", ggml_id(dtype) as u32, &[count as u64, 2], &data);
        let tensor = Checkpoint::open(put(folder.path(), "t.gguf", file.bytes())).unwrap().read("t").unwrap();
        assert_eq!((tensor.dtype(), tensor.shape(), tensor.bytes()), (dtype, &[2, count][..], &data[..]));
    }
}

#[test]
fn truncations_and_edits() {
    let file = with_every_value(Gguf::aligned(32)).0.tensor("a", 0, &[4, 2], &[0; 32]).tensor("b", 8, &[32], &[0; 34]);
    let bytes = file.bytes();
    damage(&bytes, bytes.len() - 66);
}

#[test]
fn malformed_headers() {
    let file = Gguf::default;
    let one = || file().tensor("a", 0, &[16], &[0; 64]);
    let nested = (0..5).fold(gguf_array(0, 0, &[]), |inner, _| gguf_array(9, 1, &inner));
    let cases = [
        (one().tensor("a", 0, &[1], &[0; 4]), "`a` appears twice"),
        (file().key("k", 0, &[0]).key("k", 0, &[0]), "`k` appears twice"),
        (file().key("k", 13, &[0]), "no value type 13"),
        (file().key("k", 8, &[0xff; 8]), "truncated"),
        (file().key("k", 9, &gguf_array(0, u64::MAX, &[])), "array elements"),
        (file().key("k", 9, &nested), "nested"),
        (file().key("general.alignment", 4, &[0; 4]), "power of two"),
        (file().entry("a", 0, &[1; 5], 0), "5 axes"),
        (file().entry("a", 0, &[(1 << 62) + 4], 0), "over"),
        (file().entry("a", 0, &[0], 0), "empty axis"),
        (file().entry("a", 8, &[16, 2], 0), "blocks"),
        (file().entry("a", 0, &[1], u64::MAX - 31), "truncated"),
        (one().entry("b", 0, &[1], 32), "overlap"),
        (file().tensor("a", 26, &[16], &[0; 64]).entry("b", 0, &[1], 33), "not aligned"),
    ];
    for (file, words) in cases {
        assert_fails(read_all(&file.bytes()), words);
    }
    let edited =
        |at: usize, bytes: &[u8]| read_all(&[&one().bytes()[..at], bytes, &one().bytes()[at + bytes.len()..]].concat());
    assert_eq!(edited(4, &[2]).unwrap(), 16);
    assert_fails(edited(4, &[0]), "version 0");
    assert_fails(edited(4, &[4]), "version 4");
    assert_fails(edited(4, &[0, 0, 0, 3]), "big-endian");
    assert_fails(edited(15, &[1]), "tensors; the limit");
    assert_fails(edited(23, &[1]), "keys; the limit");
}

#[test]
fn split_files() {
    let folder = tempdir().unwrap();
    let part = |number: u8| {
        let file = Gguf::default().key("split.no", 2, &[number - 1, 0]).key("split.count", 2, &[3, 0]);
        let file = file.tensor(&format!("t{number}"), 0, &[1], &f32::from(number).to_le_bytes());
        put(folder.path(), &format!("m-0000{number}-of-00003.gguf"), file.bytes())
    };
    let parts = [1, 2, 3].map(part);
    for path in [&parts[0], folder.path()] {
        let checkpoint = Checkpoint::open(path).unwrap();
        let found: Vec<_> =
            checkpoint.tensors().flat_map(|t| checkpoint.read(&t.name).unwrap().to_f32().unwrap()).collect();
        assert_eq!(found, [1.0, 2.0, 3.0]);
    }
    assert_fails(Checkpoint::open(&parts[1]), "ends in -00001-of-00003.gguf");
    fs::remove_file(&parts[2]).unwrap();
    assert_fails(Checkpoint::open(&parts[0]), "m-00003-of-00003.gguf");
}

#[test]
fn a_name_with_of_in_it_is_not_a_part() {
    let folder = tempdir().unwrap();
    put(folder.path(), "mixture-of-experts.gguf", Gguf::default().tensor("a", 0, &[1], &[0; 4]).bytes());
    assert_eq!(Checkpoint::open(folder.path()).unwrap().data_bytes(), 4);
}

#[test]
fn the_writer_follows_the_specification() {
    let (folder, x) = (tempdir().unwrap(), Rng(1).array(&[2, 3]));
    let (path, (expected, metadata)) = (folder.path().join("out.gguf"), with_every_value(Gguf::default()));
    let mut expected =
        ["b", "a"].iter().fold(expected, |file, name| file.tensor(name, 0, &[3, 2], &f32_bytes(&x))).bytes();
    expected.resize(expected.len().next_multiple_of(32), 0);
    let tensors = ["b", "a"].map(|name| TensorInfo::new(name, DType::F32, [2, 3]));
    write_gguf(&path, &metadata, &tensors, |_| Ok(host("x", &x))).unwrap();
    assert_eq!(fs::read(&path).unwrap(), expected);

    // A failure leaves the old file, and nothing else.
    let mixed = BTreeMap::from([("k".to_owned(), Value::Array(vec![Value::U8(0), Value::I8(0)]))]);
    assert_fails(write_gguf(&path, &mixed, &[], |_| unreachable!()), "one type");
    assert_fails(write_gguf(&path, &metadata, &[tensors[0].clone(), tensors[0].clone()], |_| unreachable!()), "twice");
    assert_fails(write_gguf(&path, &metadata, &tensors, |_| host("x", &x).reshape([6])), "not as described");
    assert_fails(write_gguf(&path, &metadata, &tensors, |_| Err(Error::Usage("stop".into()))), "stop");
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (expected, 1));
}

#[cfg(unix)]
#[test]
fn a_written_file_has_ordinary_permissions_or_those_of_the_one_it_replaces() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempdir().unwrap();
    let (path, plain) = (folder.path().join("out.gguf"), folder.path().join("plain"));
    let written = || {
        write_gguf(&path, &BTreeMap::new(), &[], |_| unreachable!()).unwrap();
        path.metadata().unwrap().permissions()
    };
    fs::write(&plain, "").unwrap();
    assert_eq!(written(), plain.metadata().unwrap().permissions());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o604)).unwrap();
    assert_eq!(written().mode() & 0o777, 0o604);
}
